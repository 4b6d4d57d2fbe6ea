package ccm

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
)

// eventKind is the type and the reason of an event on a Service.
type eventKind struct{ severity, reason string }

var (
	annotationIgnored  = eventKind{corev1.EventTypeWarning, "AnnotationIgnored"}
	backendsNotUpdated = eventKind{corev1.EventTypeWarning, "BackendsNotUpdated"}
	leftBehind         = eventKind{corev1.EventTypeWarning, "LoadBalancerLeftBehind"}
	nodesLeftOut       = eventKind{corev1.EventTypeNormal, "NodesLeftOut"}
	tookOver           = eventKind{corev1.EventTypeNormal, "TookOverLoadBalancer"}
)

// events says what is no error of the service controller's. The zero value only logs.
type events struct {
	mu       sync.Mutex
	recorder record.EventRecorder
}

// sendTo records later events in the cluster, until ctx ends.
func (e *events) sendTo(ctx context.Context, kube kubernetes.Interface) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.recorder = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "muster"})
}

func (e *events) emit(ctx context.Context, service *corev1.Service, kind eventKind, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	klog.FromContext(ctx).V(2).Info(message, "service", klog.KObj(service), "reason", kind.reason)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.recorder != nil {
		e.recorder.Event(service, kind.severity, kind.reason, message)
	}
}
