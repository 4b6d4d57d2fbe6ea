package ccm

import (
	"encoding/json"
	"maps"

	"github.com/muster/muster/provider"
)

// extensionSettings are keys of OpenStack's load balancer extension. A nil value removes its key.
type extensionSettings map[string]json.RawMessage

// extensionAnnotation is an annotation whose value, once parsed, is that of one key of the extension.
func extensionAnnotation[T any](name, key string, parse func(string) (T, error)) openStackAnnotation {
	apply := func(w *translation, text string) error {
		value, err := parse(text)
		if err != nil {
			return err
		}
		data, err := json.Marshal(value)
		w.extension.set(key, data)
		return err
	}
	return openStackAnnotation{name: name, field: extensionPath + key, apply: apply}
}

func (s *extensionSettings) set(key string, value json.RawMessage) {
	if *s == nil {
		*s = extensionSettings{}
	}
	(*s)[key] = value
}

func decodeExtension(extensions provider.Extensions) (extensionSettings, error) {
	var settings extensionSettings
	data := extensions[openStack]
	if len(data) > 0 && json.Unmarshal(data, &settings) != nil {
		return nil, provider.Invalid("extensions."+openStack, "must be an object")
	}
	return settings, nil
}

// mergeInto returns a copy of the extensions in which these settings replace those of the same keys.
func (s extensionSettings) mergeInto(extensions provider.Extensions) (provider.Extensions, error) {
	if len(s) == 0 {
		return extensions, nil
	}
	settings, err := decodeExtension(extensions)
	if err != nil {
		return nil, err
	}
	for key, value := range s {
		settings.set(key, value)
	}
	maps.DeleteFunc(settings, func(_ string, value json.RawMessage) bool { return value == nil })

	merged := provider.Extensions{}
	maps.Copy(merged, extensions)
	merged[openStack], err = json.Marshal(settings)
	return merged, err
}
