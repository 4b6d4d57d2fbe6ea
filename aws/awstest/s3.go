package awstest

import (
	"crypto/md5"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

type object []byte

// etag is the same for equal contents.
func (o object) etag() string { return fmt.Sprintf(`"%x"`, md5.Sum(o)) }

func noSuchKey() *Error {
	return &Error{http.StatusNotFound, "NoSuchKey", "The specified key does not exist."}
}

func preconditionFailed() *Error {
	return &Error{http.StatusPreconditionFailed, "PreconditionFailed", "At least one of the pre-conditions you specified did not hold"}
}

func notImplemented() *Error {
	return &Error{http.StatusNotImplemented, "NotImplemented", "A header you provided implies functionality that is not implemented"}
}

func (c *Cloud) serveS3(w http.ResponseWriter, req *http.Request, body []byte) *Error {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/"), "/")
	name := map[string]string{http.MethodGet: "GetObject", http.MethodPut: "PutObject", http.MethodDelete: "DeleteObject"}[req.Method]
	if key == "" && req.URL.Query().Get("list-type") == "2" {
		name = "ListObjectsV2"
	}
	if err := c.admit(name); err != nil {
		return err
	}
	switch {
	case bucket != Bucket:
		return &Error{http.StatusNotFound, "NoSuchBucket", "The specified bucket does not exist"}
	case name == "ListObjectsV2":
		return c.listObjects(w, params{values: req.URL.Query()})
	case name == "" || key == "":
		return notImplemented()
	}
	if name == "PutObject" && req.Header.Get("If-Match") == "*" {
		return notImplemented()
	}
	if err := c.checkConditions(key, req.Header); err != nil {
		return err
	}

	switch stored, exists := c.objects[key]; {
	case name == "PutObject":
		c.objects[key] = body
		w.Header().Set("ETag", object(body).etag())
	case name == "DeleteObject":
		delete(c.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case !exists:
		return noSuchKey()
	default:
		w.Header().Set("ETag", stored.etag())
		_, _ = w.Write(stored)
	}
	return nil
}

func (c *Cloud) checkConditions(key string, header http.Header) *Error {
	stored, exists := c.objects[key]
	match := header.Get("If-Match")
	noneMatch := header.Get("If-None-Match")
	switch {
	case noneMatch != "" && (noneMatch != "*" || match != ""):
		return notImplemented()
	case noneMatch != "" && exists:
		return preconditionFailed()
	case match == "":
		return nil
	case !exists:
		return noSuchKey()
	case strings.Trim(match, `"`) != strings.Trim(stored.etag(), `"`):
		return preconditionFailed()
	}
	return nil
}

func (c *Cloud) listObjects(w http.ResponseWriter, p params) *Error {
	type entry struct{ Key string }
	var all []entry
	for _, key := range slices.Sorted(maps.Keys(c.objects)) {
		if strings.HasPrefix(key, p.get("prefix")) {
			all = append(all, entry{key})
		}
	}
	found, next, err := page(c, all, p.get("continuation-token"), p.number("max-keys", 1000))
	if err != nil {
		return err
	}
	writeXML(w, "ListBucketResult", struct {
		IsTruncated bool
		Contents    []entry
		Next        string `xml:"NextContinuationToken,omitempty"`
	}{next != "", found, next})
	return nil
}
