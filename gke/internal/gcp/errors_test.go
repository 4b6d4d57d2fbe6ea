package gcp_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/auth"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/gke/internal/httplog"
	"github.com/muster/muster/provider"
)

func refusal(reason, message string) string {
	return fmt.Sprintf(`{"error":{"message":%q,"errors":[{"reason":%q}]}}`, message, reason)
}

func get(t *testing.T, status int, body string) error {
	api := connect(t, answer(func(*http.Request) (int, string) { return status, body }))
	_, err := gcp.Read(t.Context(), api.Instances.Get("demo", "z", "vm"))
	return err
}

func TestRepliesGetTheirCodes(t *testing.T) {
	for name, tt := range map[string]struct {
		status int
		body   string
		want   provider.Code
	}{
		"absent":                {404, refusal("notFound", "The resource 'projects/demo/zones/z/instances/vm' was not found"), provider.ErrNotFound},
		"absent, in GKE's form": {404, `{"error":{"message":"Not found","status":"NOT_FOUND"}}`, provider.ErrNotFound},
		"a missing project":     {404, refusal("notFound", "The resource 'projects/demo' was not found"), provider.ErrInvalid},
		"a proxy's 404":         {404, "<html>Not Found</html>", provider.ErrUnavailable},
		"a portal's 200":        {200, "<html>Sign in</html>", provider.ErrUnavailable},
		"throttled":             {403, refusal("rateLimitExceeded", "Quota exceeded for quota metric 'Queries'"), provider.ErrThrottled},
		"too many in flight":    {403, `{"error":{"details":[{"reason":"CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"}]}}`, provider.ErrThrottled},
		"a bare 429":            {429, "", provider.ErrThrottled},
		"quota":                 {403, refusal("quotaExceeded", "Limit: 8.0"), provider.ErrQuotaExceeded},
		"quota, in text":        {403, refusal("forbidden", "Insufficient regional quota to satisfy request"), provider.ErrQuotaExceeded},
		"stockout":              {503, refusal("backendError", "The zone does not have enough resources available"), provider.ErrOutOfCapacity},
		"forbidden":             {403, refusal("forbidden", "Required 'compute.instances.get' permission"), provider.ErrPermissionDenied},
		"expired":               {401, refusal("authError", "Invalid Credentials"), provider.ErrUnauthenticated},
		"not ready":             {400, refusal("resourceNotReady", "not ready"), provider.ErrBusy},
		"a busy cluster":        {400, refusal("failedPrecondition", "X is currently upgrading. Please wait and try again"), provider.ErrBusy},
		"another precondition":  {400, refusal("failedPrecondition", "no"), provider.ErrFailed},
		"in use":                {400, refusal("resourceInUseByAnotherResource", "used by x"), provider.ErrInUse},
		"invalid":               {400, refusal("invalid", "no"), provider.ErrInvalid},
		"taken":                 {409, refusal("alreadyExists", "exists"), provider.ErrConflict},
		"stale":                 {412, refusal("conditionNotMet", "Invalid fingerprint."), provider.ErrConflict},
		"against policy":        {412, refusal("conditionNotMet", "Constraint constraints/compute.vmExternalIpAccess violated"), provider.ErrPermissionDenied},
		"autoscaled":            {412, refusal("conditionNotMet", "Resizing of autoscaled regional managed instance groups is not allowed."), provider.ErrInvalid},
		"stale labels":          {412, refusal("conditionNotMet", "Labels fingerprint either invalid or resource labels have changed"), provider.ErrConflict},
		"a bare 412":            {412, "", provider.ErrConflict},
		"down":                  {502, "", provider.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			err := get(t, tt.status, tt.body)
			assert.ErrorIs(t, err, tt.want)
			if tt.status != http.StatusOK {
				assert.ErrorAs(t, err, new(*googleapi.Error))
				assert.Equal(t, 7*time.Second, provider.AsError(err).RetryAfter)
			}
		})
	}
}

func TestMessagesAreStableAndHoldNoMetadata(t *testing.T) {
	for message, want := range map[string]string{
		"Cluster is running incompatible operation operation-1712-ab12-cd.":       "Cluster is running incompatible operation.",
		"Internal error. Please try again. (Code: '-4711')":                       "Internal error. Please try again.",
		"Invalid value for field 'resource.metadata.items[0]': 'a\n'b'. Too big.": "Invalid value for field 'resource.metadata.items[0]'. Too big.",
	} {
		assert.Equal(t, want, provider.AsError(get(t, 400, refusal("invalid", message))).Message)
	}
}

func TestFailuresGetTheirCodes(t *testing.T) {
	for _, tt := range []struct {
		code, message   string
		failure, lasted provider.Code
	}{
		{"QUOTA_EXCEEDED", "", provider.ErrQuotaExceeded, provider.ErrQuotaExceeded},
		{"ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "", provider.ErrOutOfCapacity, provider.ErrOutOfCapacity},
		{"IP_SPACE_EXHAUSTED", "", provider.ErrOutOfCapacity, provider.ErrOutOfCapacity},
		{"INTERNAL", "[GCE_STOCKOUT]: no room", provider.ErrOutOfCapacity, provider.ErrOutOfCapacity},
		{"CONDITION_NOT_MET", "Specified reservation does not have available resources", provider.ErrOutOfCapacity, provider.ErrOutOfCapacity},
		{"CONDITION_NOT_MET", "No available resources in specified reservations", provider.ErrOutOfCapacity, provider.ErrOutOfCapacity},
		{"", "Reservation r does not have sufficient capacity for the requested resources.", provider.ErrOutOfCapacity, provider.ErrOutOfCapacity},
		{"", "Zone does not currently have sufficient capacity for the requested resources", provider.ErrOutOfCapacity, provider.ErrOutOfCapacity},
		{"CONDITION_NOT_MET", "Specified reservations [r] do not exist.", provider.ErrInvalid, provider.ErrInvalid},
		{"UNSUPPORTED_OPERATION", "pd-balanced disk type cannot be used by n4-standard-4 machine type.", provider.ErrFailed, provider.ErrFailed},
		{"PERMISSIONS_ERROR", "", provider.ErrPermissionDenied, provider.ErrPermissionDenied},
		{"CONDITION_NOT_MET", "Unsupported TPU configuration", provider.ErrInvalid, provider.ErrInvalid},
		{"CONDITION_NOT_MET", "Invalid fingerprint.", provider.ErrConflict, provider.ErrFailed},
		{"RESOURCE_NOT_FOUND", "the image", provider.ErrNotFound, provider.ErrFailed},
		{"RESOURCE_NOT_READY", "", provider.ErrBusy, provider.ErrFailed},
		{"RESOURCE_OPERATION_RATE_EXCEEDED", "", provider.ErrThrottled, provider.ErrFailed},
		{"RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "", provider.ErrInUse, provider.ErrInUse},
		{"NEW_CODE", "", provider.ErrFailed, provider.ErrFailed},
	} {
		assert.Equal(t, tt.failure, gcp.Failure(tt.code, tt.message).Code, tt)
		assert.Equal(t, tt.lasted, gcp.Lasting(tt.code, tt.message).Code, tt)
	}
}

type failingTokens struct{ err error }

func (f failingTokens) Token() (*oauth2.Token, error) { return nil, f.err }

func TestFailedLoginSaysNothingOfTheResource(t *testing.T) {
	for name, tt := range map[string]struct {
		err  error
		want provider.Code
	}{
		"revoked":      {&oauth2.RetrieveError{Response: &http.Response{StatusCode: 400}, Body: []byte("secret")}, provider.ErrUnauthenticated},
		"no such user": {&auth.Error{Response: &http.Response{StatusCode: 404}, Body: []byte("secret")}, provider.ErrUnauthenticated},
		"down":         {&auth.Error{Response: &http.Response{StatusCode: 503}}, provider.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			api := connect(t, answer(func(*http.Request) (int, string) { return 200, "{}" }), option.WithTokenSource(failingTokens{tt.err}))
			_, err := gcp.Find(t.Context(), api.Instances.Get("demo", "z", "vm"))
			require.ErrorIs(t, err, tt.want)
			assert.NotContains(t, err.Error(), "secret")
		})
	}
}

func TestRecordedAbsences(t *testing.T) {
	seen := 0
	for _, name := range []string{"gce-global-tcp-lb.log", "gce-regional-tcp-lb.log"} {
		for _, e := range httplog.Load(t, name) {
			if e.Status == http.StatusNotFound && strings.Contains(e.URL, "/compute/") {
				assert.ErrorIs(t, get(t, e.Status, e.Reply), provider.ErrNotFound, e.URL)
				seen++
			}
		}
	}
	assert.Greater(t, seen, 10)
}
