package main

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"

	"github.com/muster/muster/provider"
)

// maxNote is the most bytes that the API server takes in an event's message.
const maxNote = 1024

// recordOn makes Kubernetes events of a call's news that the Ready condition would not show.
func recordOn(recorder events.EventRecorder, obj runtime.Object) provider.CallOption {
	return provider.OnEvent(func(e provider.Event) {
		severity := corev1.EventTypeWarning
		switch e.Kind {
		case provider.EventFellBack, provider.EventRepairing, provider.EventRepairPaused, provider.EventOperationFailed:
		case provider.EventReturning:
			severity = corev1.EventTypeNormal
		default:
			return
		}
		note := strings.ToValidUTF8(e.Message[:min(len(e.Message), maxNote)], "")
		recorder.Eventf(obj, nil, severity, camelCase(string(e.Kind)), e.Method, "%s", note)
	})
}

// camelCase makes a reason, such as "OutOfCapacity", of Muster's words.
func camelCase(words string) string {
	var reason strings.Builder
	for word := range strings.FieldsSeq(words) {
		reason.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return reason.String()
}
