package awstest

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// The states of an instance.
const (
	statePending      = "pending"
	stateRunning      = "running"
	stateStopping     = "stopping"
	stateStopped      = "stopped"
	stateShuttingDown = "shutting-down"
	stateTerminated   = "terminated"
)

// A terminated instance loses its tags after tagsFadeAfter, and leaves the lists after deadListedFor.
const (
	tagsFadeAfter = 40 * time.Minute
	deadListedFor = time.Hour
)

type instance struct {
	ID          string       `xml:"instanceId"`
	Image       string       `xml:"imageId"`
	Type        string       `xml:"instanceType"`
	State       string       `xml:"instanceState>name"`
	Reason      *stateReason `xml:"stateReason"`
	LaunchTime  time.Time    `xml:"launchTime"`
	Token       string       `xml:"clientToken"`
	KeyPair     string       `xml:"keyName,omitempty"`
	Zone        string       `xml:"placement>availabilityZone"`
	Placement   string       `xml:"placement>groupName"`
	Lifecycle   string       `xml:"instanceLifecycle,omitempty"`
	Profile     *profile     `xml:"iamInstanceProfile"`
	Reservation reserved     `xml:"capacityReservationSpecification"`
	HTTPTokens  string       `xml:"metadataOptions>httpTokens"`
	RootDevice  string       `xml:"rootDeviceName"`
	Disks       []attached   `xml:"blockDeviceMapping>item"`
	Tags        tagSet       `xml:"tagSet>item"`

	// These are filled in for a reply, from the interface.
	VPC        string              `xml:"vpcId,omitempty"`
	Subnet     string              `xml:"subnetId,omitempty"`
	PrivateIP  string              `xml:"privateIpAddress,omitempty"`
	PublicIP   string              `xml:"ipAddress,omitempty"`
	Groups     []groupRef          `xml:"groupSet>item"`
	Interfaces []instanceInterface `xml:"networkInterfaceSet>item"`

	nic                  *networkInterface
	wantsPublicIP        bool
	protected, unhealthy bool
	userData             string
	createdAt            time.Time
	hidden               bool
}

type stateReason struct {
	Code    string `xml:"code"`
	Message string `xml:"message"`
}

type profile struct {
	ARN string `xml:"arn"`
}

type reserved struct {
	Preference string  `xml:"capacityReservationPreference,omitempty"`
	Target     *target `xml:"capacityReservationTarget"`
}

type target struct {
	ID string `xml:"capacityReservationId"`
}

type attached struct {
	Device              string `xml:"deviceName"`
	Volume              string `xml:"ebs>volumeId"`
	DeleteOnTermination bool   `xml:"ebs>deleteOnTermination"`
}

type instanceInterface struct {
	ID          string       `xml:"networkInterfaceId"`
	PrivateIP   string       `xml:"privateIpAddress"`
	Association *association `xml:"association"`
	DeviceIndex int          `xml:"attachment>deviceIndex"`
	AttachTime  time.Time    `xml:"attachment>attachTime"`
}

type volume struct {
	ID       string `xml:"volumeId"`
	SizeGB   int    `xml:"size"`
	Type     string `xml:"volumeType"`
	Tags     tagSet `xml:"tagSet>item"`
	instance string
}

func (in *instance) dead() bool { return in.State == stateShuttingDown || in.State == stateTerminated }

// reply returns the instance as EC2 shows it. One that is shutting down has already lost its place in the network.
func (in *instance) reply() instance {
	r := *in
	if in.dead() {
		return r
	}
	nic := in.nic
	r.VPC = nic.VPC
	r.Subnet = nic.Subnet
	r.PrivateIP = nic.PrivateIP
	r.Groups = nic.Groups
	r.Interfaces = []instanceInterface{{ID: nic.ID, PrivateIP: nic.PrivateIP, Association: nic.Association, AttachTime: in.createdAt}}
	if nic.Association != nil {
		r.PublicIP = nic.Association.PublicIP
	}
	return r
}

// shows reports that reads and writes know of the instance.
func (c *Cloud) shows(in *instance) bool {
	return !in.hidden && c.now.Sub(in.createdAt) >= c.config.Delays.ReadLag
}

func (c *Cloud) findInstance(id string) *instance {
	return find(c.instances, func(in *instance) bool { return in.ID == id })
}

func (c *Cloud) instance(id string) (*instance, *Error) {
	in := c.findInstance(id)
	switch {
	case in == nil || !c.shows(in):
		return nil, refuse("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", id)
	case c.hiddenZones[in.Zone]:
		return nil, &Error{http.StatusInternalServerError, "InternalError", "An internal error has occurred"}
	}
	return in, nil
}

// namedInstances fails if any of the request's instances is unknown.
func (c *Cloud) namedInstances(p params) (found []*instance, _ *Error) {
	for _, id := range p.list("InstanceId") {
		in, err := c.instance(id)
		if err != nil {
			return nil, err
		}
		found = append(found, in)
	}
	return found, nil
}

// launchRecord is what EC2 calls a reservation: the instances of one launch.
type launchRecord struct {
	Owner     string     `xml:"ownerId"`
	Instances []instance `xml:"instancesSet>item"`
}

func (c *Cloud) describeInstances(p params) (any, *Error) {
	candidates, err := c.namedInstances(p)
	switch {
	case err != nil:
		return nil, err
	case candidates != nil && p.has("MaxResults"):
		return nil, refuse("InvalidParameterCombination", "The parameter instancesSet cannot be used with the parameter maxResults")
	case candidates == nil:
		candidates = slices.DeleteFunc(slices.Clone(c.instances), func(in *instance) bool { return !c.shows(in) || c.hiddenZones[in.Zone] })
	}
	found, next, err := ec2List(c, p, candidates, fields[instance]{
		"instance-id":         one(func(in *instance) string { return in.ID }),
		"instance-state-name": one(func(in *instance) string { return in.State }),
		"tag:":                tagged(func(in *instance) tagSet { return in.Tags }),
	})
	byTag := slices.ContainsFunc(p.each("Filter"), func(f params) bool { return strings.HasPrefix(f.get("Name"), "tag:") })
	records := make([]launchRecord, len(found))
	for i, in := range found {
		shown := in.reply()
		if !byTag && c.now.Sub(in.createdAt) < 2*c.config.Delays.ReadLag {
			shown.Tags = nil
		}
		records[i] = launchRecord{Account, []instance{shown}}
	}
	return struct {
		Records []launchRecord `xml:"reservationSet>item"`
		Next    string         `xml:"nextToken,omitempty"`
	}{records, next}, err
}

func (c *Cloud) describeUserData(p params) (any, *Error) {
	in, err := c.instance(p.get("InstanceId"))
	if err != nil {
		return nil, err
	}
	if p.get("Attribute") != "userData" {
		return nil, refuse("InvalidParameterValue", "Value (%s) for parameter attribute is invalid.", p.get("Attribute"))
	}
	return struct {
		Value string `xml:"userData>value,omitempty"`
	}{in.userData}, nil
}

func (c *Cloud) describeVolumes(p params) (any, *Error) {
	found, next, err := ec2List(c, p, c.volumes, fields[volume]{"attachment.instance-id": one(func(v *volume) string { return v.instance })})
	return struct {
		Volumes []*volume `xml:"volumeSet>item"`
		Next    string    `xml:"nextToken,omitempty"`
	}{found, next}, err
}

// transition puts an instance in a passing state. then runs after the delay, unless something else has happened to it.
func (c *Cloud) transition(in *instance, state string, delay time.Duration, then func()) {
	in.State = state
	c.after(delay, func() {
		if in.State == state {
			then()
		}
	})
}

func (c *Cloud) boot(in *instance) {
	in.LaunchTime = c.now.Truncate(time.Second)
	in.Reason = nil
	c.transition(in, statePending, c.config.Delays.Boot, func() {
		in.State = stateRunning
		if in.wantsPublicIP {
			in.nic.Association = &association{c.newIP(54)}
		}
	})
}

func incorrectState(in *instance) *Error {
	return refuse("IncorrectInstanceState", "The instance '%s' is not in a state from which it can be changed.", in.ID)
}

func (c *Cloud) startInstances(p params) (any, *Error) {
	found, err := c.namedInstances(p)
	for _, in := range found {
		switch in.State {
		case stateStopped:
			c.boot(in)
		case statePending, stateRunning:
		default:
			return nil, incorrectState(in)
		}
	}
	return nil, err
}

func (c *Cloud) stopInstances(p params) (any, *Error) {
	found, err := c.namedInstances(p)
	for _, in := range found {
		switch {
		case in.Lifecycle == "spot":
			return nil, refuse("UnsupportedOperation", "You can't stop the Spot Instance '%s' because it is associated with a one-time Spot Instance request.", in.ID)
		case in.State == statePending || in.dead():
			return nil, incorrectState(in)
		case in.State == stateRunning:
			in.Reason = userInitiated()
			c.transition(in, stateStopping, c.config.Delays.Shutdown, func() {
				in.State = stateStopped
				in.nic.Association = nil
			})
		}
	}
	return nil, err
}

func userInitiated() *stateReason {
	return &stateReason{"Client.UserInitiatedShutdown", "Client.UserInitiatedShutdown: User initiated shutdown"}
}

func (c *Cloud) terminateInstances(p params) (any, *Error) {
	found, err := c.namedInstances(p)
	if in := find(found, func(in *instance) bool { return in.protected }); in != nil {
		return nil, refuse("OperationNotPermitted", "The instance '%s' may not be terminated. Modify its 'disableApiTermination' instance attribute and try again.", in.ID)
	}
	for _, in := range found {
		c.terminate(in, userInitiated())
	}
	return nil, err
}

func (c *Cloud) terminate(in *instance, reason *stateReason) {
	if in.dead() {
		return
	}
	in.Reason = reason
	c.transition(in, stateShuttingDown, c.config.Delays.Shutdown, func() {
		in.State = stateTerminated
		c.releaseParts(in)
		c.after(tagsFadeAfter, func() { in.Tags = nil })
		c.after(deadListedFor, func() { remove(&c.instances, in) })
	})
}

func (c *Cloud) releaseParts(in *instance) {
	remove(&c.interfaces, in.nic)
	for _, disk := range in.Disks {
		v := find(c.volumes, func(v *volume) bool { return v.ID == disk.Volume })
		v.instance = ""
		if disk.DeleteOnTermination {
			remove(&c.volumes, v)
		}
	}
	in.Disks = nil
	for _, g := range c.pools {
		c.deregister(g, in.ID)
	}
}
