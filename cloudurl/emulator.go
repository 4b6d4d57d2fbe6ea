package cloudurl

import (
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"google.golang.org/api/option"
	"k8s.io/client-go/rest"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/ironcore/ironcoretest"
	"github.com/muster/muster/openstack/openstacktest"
)

// schemeHeader tells the emulators that share a port which of them a request is for. Without it, that is Google's.
const schemeHeader = "Muster-Emulator"

// Emulator returns an emulator of every cloud, and the URLs that reach it once it is served at address.
func Emulator(address string) (http.Handler, []string) {
	google := newGoogle()
	others := map[string]http.Handler{"openstack": newOpenStack(), "ironcore": newIronCore(), "aws": newAWS()}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if cloud, ok := others[r.Header.Get(schemeHeader)]; ok {
			cloud.ServeHTTP(w, r)
			return
		}
		google.ServeHTTP(w, r)
	})
	return handler, []string{
		fmt.Sprintf("gke://%s/%s/%s?emulator=%s", gketest.Project, gketest.Region, gketest.Cluster, address),
		fmt.Sprintf("gce://%s/%s?emulator=%s", gketest.Project, gketest.Region, address),
		"openstack://?emulator=" + address,
		"ironcore://?emulator=" + address,
		"aws://?emulator=" + address,
	}
}

// These return emulators that are quick enough to watch.

func newGoogle() *gketest.Cloud {
	return gketest.New(gketest.Config{Delays: gketest.Delays{
		Operation: 100 * time.Millisecond, Boot: time.Second, Shutdown: 500 * time.Millisecond, PoolOperation: 2 * time.Second,
	}})
}

func newOpenStack() *openstacktest.Cloud {
	return openstacktest.New(openstacktest.Config{Delays: openstacktest.Delays{LBCreate: 2 * time.Second, LBChange: 200 * time.Millisecond}})
}

func newAWS() *awstest.Cloud {
	return awstest.New(awstest.Config{Delays: awstest.Delays{
		Boot: time.Second, Shutdown: 500 * time.Millisecond, Provision: 2 * time.Second, Release: time.Second, FirstCheck: time.Second,
	}})
}

func newIronCore() *ironcoretest.Cloud { return ironcoretest.New(ironcoretest.Config{}) }

// google returns the options that point Google's SDK at an emulator, if the URL asks for one.
func (u URL) google() []option.ClientOption {
	switch {
	case u.emulator != nil:
		return gketest.RemoteOptions(u.emulator)
	case u.emulated:
		return newGoogle().ClientOptions()
	}
	return nil
}

// emulatedOpenStack returns a login, which is the same on every emulator, and the way to the one that the URL names.
func (u URL) emulatedOpenStack() (*gophercloud.AuthOptions, http.RoundTripper) {
	cloud := newOpenStack()
	login := cloud.Login(openstacktest.Demo)
	auth := &gophercloud.AuthOptions{IdentityEndpoint: login.AuthURL, UserID: login.UserID, Password: login.Password, TenantID: login.ProjectID}
	return auth, u.transport(cloud)
}

func (u URL) emulatedIronCore() *rest.Config {
	cloud := newIronCore()
	config := cloud.RESTConfig()
	config.Transport = u.transport(cloud)
	return config
}

// transport returns inMemory, unless the URL names an emulator that another process serves.
func (u URL) transport(inMemory http.RoundTripper) http.RoundTripper {
	if u.emulator == nil {
		return inMemory
	}
	return served{server: u.emulator, scheme: u.scheme}
}

// served sends every request to one scheme's emulator, whatever host it names.
type served struct {
	server *url.URL
	scheme string
}

func (s served) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Scheme = s.server.Scheme
	r.URL.Host = s.server.Host
	r.Header.Set(schemeHeader, s.scheme)
	return http.DefaultTransport.RoundTrip(r)
}
