package openstacktest

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

const (
	maxPropertyBytes = 65535
	maxImageItems    = 128 // of properties, and of tags
)

func (c *Cloud) glanceRoutes() []route {
	return []route{
		{"GET", "/images", c.listImages},
		{"POST", "/images", c.createImage},
		{"GET", "/images/*", c.onImage(func(_ *call, image *record) *reply { return ok(image.doc) })},
		{"PATCH", "/images/*", c.onImage(c.patchImage)},
		{"DELETE", "/images/*", c.onImage(c.deleteImage)},
		{"PUT", "/images/*/tags/*", c.onImage(c.retagImage)},
		{"DELETE", "/images/*/tags/*", c.onImage(c.retagImage)},
	}
}

// blankImage holds every attribute of an image. Any other key is a property.
func blankImage() object {
	return object{
		"id": nil, "name": nil, "status": "queued", "visibility": "shared", "protected": false, "os_hidden": false,
		"disk_format": nil, "container_format": nil, "min_disk": 0, "min_ram": 0, "tags": []string{}, "owner": nil,
		"size": nil, "virtual_size": nil, "checksum": nil, "os_hash_algo": nil, "os_hash_value": nil,
		"created_at": nil, "updated_at": nil, "self": nil, "file": nil, "schema": "/v2/schemas/image",
	}
}

func checkWritable(key string) *reply {
	if strings.HasPrefix(key, "os_glance") || slices.Contains([]string{
		"status", "size", "virtual_size", "checksum", "os_hash_algo", "os_hash_value", "created_at", "updated_at", "self", "file", "schema",
	}, key) {
		return glanceError(http.StatusForbidden, "Attribute '%s' is read-only.", key)
	}
	return nil
}

func (c *Cloud) addImage(p *project, fields object) *record {
	doc := blankImage()
	maps.Copy(doc, fields)
	doc["owner"] = p.id
	doc["created_at"] = stamp(c.now)
	image := c.add(KindImage, p, nil, doc)
	doc["self"] = "/v2/images/" + image.id
	doc["file"] = "/v2/images/" + image.id + "/file"
	c.usedImageIDs[image.id] = true
	c.saveImage(image, doc)
	return image
}

func (c *Cloud) saveImage(image *record, doc object) {
	doc["tags"] = sortedSet(doc.strings("tags"))
	doc["updated_at"] = stamp(c.now)
	image.doc = doc
	image.public = doc.str("visibility") == "public"
}

func checkImage(doc object) *reply {
	attributes := blankImage()
	properties := 0
	for _, key := range slices.Sorted(maps.Keys(doc)) {
		if _, isAttribute := attributes[key]; isAttribute {
			continue
		}
		properties++
		switch value, isString := doc[key].(string); {
		case !isString:
			return glanceError(http.StatusBadRequest, "Provided object does not match schema 'image': %v is not of type 'string'", doc[key])
		case utf8.RuneCountInString(key) > 255:
			return glanceError(http.StatusBadRequest, "Custom property should not be greater than 255 characters.")
		case hasWideRune(key) || hasWideRune(value):
			return glanceError(http.StatusBadRequest, "Property values can't contain 4 byte Unicode.")
		case len(value) > maxPropertyBytes:
			return glanceError(http.StatusInternalServerError, "The server has either erred or is incapable of performing the requested operation.")
		}
	}
	unstorable := func(s string) bool { return utf8.RuneCountInString(s) > 255 || hasWideRune(s) }
	switch tags := doc.strings("tags"); {
	case unstorable(doc.str("name")) || slices.ContainsFunc(tags, unstorable):
		return glanceError(http.StatusBadRequest, "Provided object does not match schema 'image': a name or a tag is too long or holds 4 byte Unicode")
	case doc.str("visibility") == "public":
		return glanceError(http.StatusForbidden, "You are not authorized to complete publicize_image action.")
	case properties > maxImageItems:
		return glanceError(http.StatusRequestEntityTooLarge, "The limit has been exceeded on the number of allowed image properties. Attempted: %d, Maximum: %d", properties, maxImageItems)
	case len(tags) > maxImageItems:
		return glanceError(http.StatusRequestEntityTooLarge, "The limit has been exceeded on the number of allowed image tags. Attempted: %d, Maximum: %d", len(tags), maxImageItems)
	}
	return nil
}

func (c *Cloud) createImage(q *call) *reply {
	in := q.json()
	if in == nil {
		return glanceError(http.StatusBadRequest, "Malformed JSON in request body.")
	}
	for _, key := range slices.Sorted(maps.Keys(in)) {
		if refusal := checkWritable(key); refusal != nil {
			return refusal
		}
	}
	if refusal := checkImage(in); refusal != nil {
		return refusal
	}
	switch id := in.str("id"); {
	case in.has("id") && (len(id) != 36 || uuid.Validate(id) != nil):
		return glanceError(http.StatusBadRequest, "Provided object does not match schema 'image': '%s' is not a UUID", id)
	case c.usedImageIDs[id]: // A deleted image keeps its row.
		return glanceError(http.StatusConflict, "Image with identifier %s already exists!", id)
	case !q.project.fits(KindImage, 1):
		return glanceError(http.StatusRequestEntityTooLarge, "The request returned a 413 Request Entity Too Large. "+
			"Project %s is over a limit for [Resource image_count_total is over limit of %d]", q.project.id, q.project.limit(KindImage))
	}
	return respond(http.StatusCreated, c.addImage(q.project, in).doc)
}

func (c *Cloud) onImage(handle func(*call, *record) *reply) func(*call) *reply {
	return func(q *call) *reply {
		image := c.findFor(q.project, KindImage, q.args[0])
		switch {
		case image == nil:
			return glanceError(http.StatusNotFound, "No image found with ID %s", q.args[0])
		case image.project != q.project && q.Method != http.MethodGet:
			return glanceError(http.StatusForbidden, "You are not permitted to modify this image.")
		}
		return handle(q, image)
	}
}

// patchImage applies all of the operations or none.
func (c *Cloud) patchImage(q *call, image *record) *reply {
	if q.Header.Get("Content-Type") != "application/openstack-images-v2.1-json-patch" {
		return glanceError(http.StatusUnsupportedMediaType, "Unrecognized Content-Type: %s", q.Header.Get("Content-Type"))
	}
	var operations []object
	if json.Unmarshal([]byte(q.Body), &operations) != nil {
		return glanceError(http.StatusBadRequest, "Request body must be a JSON array of operation objects.")
	}
	doc := maps.Clone(image.doc)
	for _, operation := range operations {
		if refusal := applyPatch(doc, operation); refusal != nil {
			return refusal
		}
	}
	if refusal := checkImage(doc); refusal != nil {
		return refusal
	}
	c.saveImage(image, doc)
	return ok(doc)
}

// applyPatch applies one JSON Patch operation to an image's document.
func applyPatch(doc, operation object) *reply {
	key, valid := patchKey(operation.str("path"))
	if !valid {
		return glanceError(http.StatusBadRequest, "Invalid JSON pointer for this resource: '%s'", operation.str("path"))
	}
	if refusal := checkWritable(key); refusal != nil {
		return refusal
	}

	_, exists := doc[key]
	_, isAttribute := blankImage()[key]
	readOnly := key == "id" || key == "owner"
	value, hasValue := operation["value"]
	switch op := operation.str("op"); {
	case op != "add" && op != "replace" && op != "remove":
		return glanceError(http.StatusBadRequest, "Invalid operation: `%s`. It must be one of the following: add, remove, replace.", op)
	case op != "remove" && !hasValue:
		return glanceError(http.StatusBadRequest, `Operation "%s" requires a member named "value".`, op)
	case readOnly || (op == "remove" && isAttribute):
		return glanceError(http.StatusForbidden, "Property %s may not be removed or is read-only.", key)
	case op != "add" && !exists:
		return glanceError(http.StatusConflict, "Property %s does not exist.", key)
	case op == "remove":
		delete(doc, key)
	default:
		doc[key] = value
	}
	return nil
}

// patchKey returns the key that a JSON pointer names. Glance accepts only top-level keys.
func patchKey(pointer string) (key string, valid bool) {
	escaped, rooted := strings.CutPrefix(pointer, "/")
	if !rooted || escaped == "" || strings.Contains(escaped, "/") {
		return "", false
	}
	return strings.ReplaceAll(strings.ReplaceAll(escaped, "~1", "/"), "~0", "~"), true
}

func (c *Cloud) deleteImage(_ *call, image *record) *reply {
	if image.doc.flag("protected") {
		return glanceError(http.StatusForbidden, "Image %s is protected and cannot be deleted.", image.id)
	}
	c.remove(image)
	return noContent()
}

func (c *Cloud) retagImage(q *call, image *record) *reply {
	doc := maps.Clone(image.doc)
	tag := q.args[1]
	tags := slices.DeleteFunc(slices.Clone(doc.strings("tags")), func(t string) bool { return t == tag })
	if q.Method == http.MethodPut {
		tags = append(tags, tag)
	} else if len(tags) == len(doc.strings("tags")) {
		return glanceError(http.StatusNotFound, "The resource could not be found.")
	}
	doc["tags"] = tags
	if refusal := checkImage(doc); refusal != nil {
		return refusal
	}
	c.saveImage(image, doc)
	return noContent()
}

// listImages lists the newest first, and either the hidden images or the others.
func (c *Cloud) listImages(q *call) *reply {
	limit, valid := c.pageLimit(q, 25, 1000)
	hidden := strings.ToLower(cmp.Or(q.Query.Get("os_hidden"), "false"))
	if !valid || (hidden != "true" && hidden != "false") {
		return glanceError(http.StatusBadRequest, "Invalid value for 'limit' or 'os_hidden'.")
	}
	var marker *record
	if id := q.Query.Get("marker"); id != "" {
		marker = c.findFor(q.project, KindImage, id)
		if marker == nil {
			return glanceError(http.StatusBadRequest, "No image found with ID %s", id)
		}
	}
	var found []*record
	for _, image := range c.all(KindImage) {
		if image.visibleTo(q.project) && image.doc.flag("os_hidden") == (hidden == "true") && matchesImage(q, image) {
			found = append(found, image)
		}
	}
	page, full := cutPage(found, requestedOrder(q.Query, "desc", newestFirst), marker, limit)
	views := make([]object, len(page))
	for i, image := range page {
		views[i] = image.doc
	}
	body := object{"images": views, "first": "/v2/images", "schema": "/v2/schemas/images"}
	if full {
		body["next"] = "/v2/images?" + withMarker(q.Query, page[len(page)-1].id).Encode()
	}
	return ok(body)
}

// matchesImage reports whether an image passes the call's filters. An unknown filter is read as a property's name.
func matchesImage(q *call, image *record) bool {
	for key, wanted := range q.Query {
		switch {
		case isPagingKey(key) || key == "os_hidden" || key == "member_status":
			continue
		case key == "visibility" && wanted[0] == "all":
			continue
		case key == "tag":
			if !(tagFilter{all: wanted}).matches(image.doc.strings("tags")) {
				return false
			}
			continue
		case key == "name" || key == "id" || key == "status":
			if list, found := strings.CutPrefix(wanted[0], "in:"); found {
				wanted = strings.Split(strings.ReplaceAll(list, `"`, ""), ",")
			} else {
				wanted = []string{strings.TrimPrefix(wanted[0], "eq:")}
			}
		}
		if !matchesValue(image.doc[key], wanted) {
			return false
		}
	}
	return true
}
