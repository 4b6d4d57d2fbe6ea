package openstack

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/provider"
)

func novaFault(message string) string { return `{"fault": {"code": 0, "message": "` + message + `"}}` }
func octaviaFault(message string) string {
	return `{"faultcode": "Client", "faultstring": "` + message + `", "debuginfo": null}`
}
func neutronFault(kind string) string {
	return `{"NeutronError": {"type": "` + kind + `", "message": "m", "detail": ""}}`
}

var classifiedReplies = []struct {
	status int
	body   string
	want   provider.Code
}{
	{403, novaFault("Quota exceeded for cores, instances: Requested 1, 1, but already used 2, 2 of 2, 2 cores, instances"), provider.ErrQuotaExceeded},
	{403, novaFault("Maximum number of ports exceeded"), provider.ErrQuotaExceeded},
	{403, novaFault("Policy doesn't allow os_compute_api:servers:create to be performed."), provider.ErrPermissionDenied},
	{400, novaFault("Invalid input for field/attribute name. Value: Quota exceeded"), provider.ErrInvalid},
	{404, novaFault("Instance x could not be found."), provider.ErrNotFound},
	{406, novaFault("Version 2.67 is not supported by the API."), provider.ErrUnsupported},
	{409, novaFault("Cannot 'stop' instance x while it is in vm_state stopped"), provider.ErrConflict},
	{409, novaFault("Cannot 'stop' instance x while it is in task_state rebooting"), provider.ErrBusy},
	{409, novaFault("Instance x is locked"), provider.ErrInUse},
	{409, novaFault("Multiple possible networks found, use a Network ID to be more specific."), provider.ErrInvalid},
	{409, neutronFault("OverQuota"), provider.ErrQuotaExceeded},
	{409, neutronFault("IpAddressGenerationFailure"), provider.ErrOutOfCapacity},
	{400, neutronFault("ExternalIpAddressExhausted"), provider.ErrOutOfCapacity},
	{409, neutronFault("FloatingIPPortAlreadyAssociated"), provider.ErrConflict},
	{404, neutronFault("ExternalGatewayForFloatingIPNotFound"), provider.ErrInvalid},
	{409, octaviaFault("Load Balancer x is immutable and cannot be updated."), provider.ErrBusy},
	{409, octaviaFault("Invalid state PENDING_CREATE of loadbalancer resource x"), provider.ErrBusy},
	{409, octaviaFault("Another member on this pool is already using ip 10.0.0.2 on protocol_port 80"), provider.ErrConflict},
	{400, octaviaFault("TCP is not a valid option for type"), provider.ErrBusy},
	{403, octaviaFault("Quota has been met for resources: Load Balancer"), provider.ErrQuotaExceeded},
	{500, octaviaFault("Provider 'amphora' reports error: IP address 10.0.0.2 already allocated in subnet x"), provider.ErrInUse},
	{500, octaviaFault("Provider 'amphora' reports error: timed out"), provider.ErrUnavailable},
	{501, octaviaFault("Provider 'ovn' does not support a requested option"), provider.ErrUnsupported},
	{503, octaviaFault("Project busy.  Unable to lock the project.  Please try again."), provider.ErrBusy},
	{413, `{"code": "413", "title": "Request Entity Too Large", "message": "Project p is over a limit for [Resource image_count_total]"}`, provider.ErrQuotaExceeded},
	{404, `{"code": "404 Not Found", "title": "Not Found", "message": "No image found with ID x<br /><br />"}`, provider.ErrNotFound},
	{401, `{"error": {"code": 401, "title": "Unauthorized", "message": "The request you have made requires authentication."}}`, provider.ErrUnauthenticated},
	{404, `{"error": {"code": 404, "message": "no route"}}`, provider.ErrUnavailable},
	{404, `<html>Quota exceeded</html>`, provider.ErrUnavailable},
	{429, novaFault("Quota exceeded for requests per minute"), provider.ErrThrottled},
	{502, ``, provider.ErrUnavailable},
	{418, `null`, provider.ErrFailed},
}

func TestRepliesAreClassifiedByMoreThanTheirStatus(t *testing.T) {
	for _, c := range classifiedReplies {
		assert.Equal(t, c.want, classifyReply(c.status, http.Header{}, []byte(c.body)).Code, "%d %s", c.status, c.body)
	}
}

func TestTheRequestIDStaysOutOfTheMessage(t *testing.T) {
	const id = "req-5b1e4a52-7c1d-4f0e-9a3b-0d6c2f8e1a47"
	header := http.Header{"X-Openstack-Request-Id": {id}, "Retry-After": {"7"}}
	assert.Equal(t,
		&provider.Error{Code: provider.ErrThrottled, Message: "Slow down (HTTP 413)", RequestID: id, RetryAfter: 7 * time.Second},
		classifyReply(413, header, []byte(novaFault(`Slow down\n (HTTP 413) (Request-ID: `+id+`)`))))
}

func TestFaultsAreClassified(t *testing.T) {
	for message, want := range map[string]provider.Code{
		"No valid host was found. ":                                               provider.ErrOutOfCapacity,
		"Exceeded maximum number of retries. Exhausted all hosts available":       provider.ErrFailed,
		"Exceeded maximum number of retries. Last exception: Binding failed":      provider.ErrFailed,
		"Exceeded maximum number of retries. Insufficient compute resources":      provider.ErrOutOfCapacity,
		"Quota exceeded for instances: Requested 1, but already used 2 of 2":      provider.ErrQuotaExceeded,
		"Build of instance x aborted: VolumeSizeExceedsAvailableQuota: Requested": provider.ErrQuotaExceeded,
		"Build of instance x aborted: Failed to allocate the network(s)":          provider.ErrFailed,
		"": provider.ErrFailed,
	} {
		assert.Equal(t, want, classifyFault(message).Code, message)
	}
}
