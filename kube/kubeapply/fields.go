package kubeapply

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/muster/muster/provider"
)

// owners divides an object's fields between one manager's applies and all other writes.
type owners struct{ ours, others *fieldpath.Set }

func ownership(obj *unstructured.Unstructured, manager string) owners {
	o := owners{fieldpath.NewSet(), fieldpath.NewSet()}
	for _, entry := range obj.GetManagedFields() {
		// Through JSON, since the releases of apimachinery differ in how they give the raw bytes.
		data, err := json.Marshal(entry.FieldsV1)
		fields := fieldpath.NewSet()
		if err != nil || entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(data)) != nil {
			continue
		}
		if entry.Manager == manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == "" {
			o.ours = o.ours.Union(fields)
		} else {
			o.others = o.others.Union(fields)
		}
	}
	return o
}

func setLabelPath() fieldpath.Path { return fieldpath.MakePathOrDie("metadata", "labels", LabelSet) }

// hasContent reports whether fields go beyond the metadata and the status, which controllers write to any object.
func hasContent(fields *fieldpath.Set) bool {
	return !fields.RecursiveDifference(fieldpath.NewSet(fieldpath.MakePathOrDie("metadata"), fieldpath.MakePathOrDie("status"))).Empty()
}

// project returns a copy of obj that has only these fields. client-go's
// extractor does the same, but must download the cluster's OpenAPI schema first.
func project(obj *unstructured.Unstructured, fields *fieldpath.Set) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: projectMap(obj.Object, fields)}
}

func projectMap(all map[string]any, fields *fieldpath.Set) map[string]any {
	kept := map[string]any{}
	for name, v := range all {
		if part, ok := projectChild(v, fields, fieldpath.FieldNameElement(name)); ok {
			kept[name] = part
		}
	}
	return kept
}

func projectChild(v any, parent *fieldpath.Set, element fieldpath.PathElement) (any, bool) {
	fields, ok := parent.Children.Get(element)
	if !ok || fields.Empty() {
		if !parent.Members.Has(element) {
			return nil, false
		}
		return runtime.DeepCopyJSONValue(v), true
	}
	switch v := v.(type) {
	case map[string]any:
		return projectMap(v, fields), true
	case []any:
		return projectList(v, fields), true
	}
	return nil, false
}

func projectList(all []any, fields *fieldpath.Set) []any {
	elements := slices.AppendSeq(slices.Collect(fields.Children.All()), fields.Members.All())
	kept := []any{}
	for _, item := range all {
		i := slices.IndexFunc(elements, func(e fieldpath.PathElement) bool { return selects(e, item) })
		if i < 0 {
			continue
		}
		part, _ := projectChild(item, fields, elements[i])
		// An item cannot be applied without its keys, even those that the server defaulted.
		if object, ok := part.(map[string]any); ok && elements[i].Key != nil {
			for _, key := range *elements[i].Key {
				if v, stored := item.(map[string]any)[key.Name]; stored {
					object[key.Name] = v
				}
			}
		}
		kept = append(kept, part)
	}
	return kept
}

// selects reports whether element names this item of a list.
func selects(element fieldpath.PathElement, item any) bool {
	if element.Value != nil {
		return value.Equals(*element.Value, value.NewValueInterface(item))
	}
	object, ok := item.(map[string]any)
	return ok && element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
		// A key that is not stored has the schema's default.
		v, stored := object[key.Name]
		return stored && !value.Equals(key.Value, value.NewValueInterface(v))
	})
}

// differences lists the values that differ, in order of their paths. A list counts as one value.
func differences(from, to *unstructured.Unstructured) []provider.FieldChange {
	from = from.DeepCopy()
	to = to.DeepCopy()
	forgetIdentity(from)
	forgetIdentity(to)
	return appendDifferences(nil, "", from.Object, to.Object)
}

func appendDifferences(changes []provider.FieldChange, path string, from, to any) []provider.FieldChange {
	if reflect.DeepEqual(from, to) {
		return changes
	}
	before, _ := from.(map[string]any)
	after, _ := to.(map[string]any)
	names := map[string]any{}
	maps.Copy(names, before)
	maps.Copy(names, after)
	if len(names) == 0 {
		return append(changes, provider.FieldChange{Field: strings.TrimPrefix(path, "."), From: show(from), To: show(to)})
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		changes = appendDifferences(changes, path+"."+name, before[name], after[name])
	}
	return changes
}

// show hides all text: not only Secrets hold secrets.
func show(v any) string {
	switch v.(type) {
	case nil:
		return ""
	case bool, int64, float64:
		return fmt.Sprint(v)
	}
	return "(redacted)"
}
