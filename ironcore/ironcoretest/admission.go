package ironcoretest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/ironcore/internal/standin"
)

// admit applies the quota to a new object. It runs before storage, so a full quota hides
// that the name is taken.
func (s *store) admit(obj api.Object) error {
	if m, ok := obj.(*api.Machine); ok {
		// The quota needs the class to count the machine's size, and fails without a reason code.
		if class := m.Spec.MachineClassRef.Name; s.Get(standin.Key{Kind: api.KindMachineClass, Name: class}) == nil {
			return &apierrors.StatusError{ErrStatus: metav1.Status{
				Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
				Message: fmt.Sprintf("error determining usage: machine class %q not found", class),
			}}
		}
	}
	kind := api.KindOf(obj)
	used := len(s.objects[collection{kind, obj.GetNamespace()}])
	if limit, ok := s.quota[kind]; ok && used >= limit {
		resource := kind.Resource().GroupResource()
		return apierrors.NewForbidden(resource, obj.GetName(), fmt.Errorf(
			"exceeded quota: default, requested: count/%[1]s=1, used: count/%[1]s=%[2]d, limited: count/%[1]s=%[3]d", resource, used, limit))
	}
	return nil
}

func setDefaults(obj api.Object) {
	switch obj := obj.(type) {
	case *api.Machine:
		obj.Spec.Power = cmp.Or(obj.Spec.Power, api.PowerOn)
		obj.Status.State = cmp.Or(obj.Status.State, api.MachinePending)
		for i, volume := range obj.Spec.Volumes {
			if volume.Device == "" {
				obj.Spec.Volumes[i].Device = "od" + string(rune('a'+i))
			}
		}
	case *api.NetworkInterface:
		obj.Status.State = cmp.Or(obj.Status.State, api.InterfacePending)
	case *api.LoadBalancer:
		if obj.Spec.Type == api.Public {
			obj.Spec.IPs = nil
		}
	case *api.LoadBalancerRouting:
		if len(obj.Destinations) == 0 {
			obj.Destinations = nil
		}
	case *corev1.Secret:
		obj.Type = cmp.Or(obj.Type, corev1.SecretTypeOpaque)
	}
}

// validate checks obj, and its change from old if that is not nil.
func validate(obj, old api.Object) field.ErrorList {
	kind := api.KindOf(obj)
	spec := field.NewPath("spec")
	validName := apivalidation.NameIsDNSSubdomain
	switch kind {
	case api.KindMachine, api.KindNetworkInterface, api.KindPrefix, api.KindLoadBalancer, api.KindLoadBalancerRouting:
		validName = apivalidation.NameIsDNSLabel
	}
	errs := apivalidation.ValidateObjectMetaAccessor(obj, kind.Namespaced(), validName, field.NewPath("metadata"))
	if old != nil {
		errs = append(errs, apivalidation.ValidateImmutableField(obj.GetUID(), old.GetUID(), field.NewPath("metadata", "uid"))...)
	}
	switch obj := obj.(type) {
	case *api.Machine:
		errs = append(errs, validateMachine(obj.Spec, spec)...)
		if old, ok := old.(*api.Machine); ok {
			errs = append(errs, validateMachineChange(obj.Spec, old.Spec, spec)...)
		}
	case *api.NetworkInterface:
		errs = append(errs, validateInterface(obj.Spec, spec)...)
	case *api.LoadBalancer:
		errs = append(errs, validateLoadBalancer(obj.Spec, spec)...)
		if old, ok := old.(*api.LoadBalancer); ok {
			errs = append(errs, apivalidation.ValidateImmutableField(obj.Spec.NetworkRef, old.Spec.NetworkRef, spec.Child("networkRef"))...)
		}
	case *api.LoadBalancerRouting:
		for i, destination := range obj.Destinations {
			errs = append(errs, validateIP(destination.IP, field.NewPath("destinations").Index(i).Child("ip"))...)
		}
	case *corev1.Secret:
		size := 0
		for _, value := range obj.Data {
			size += len(value)
		}
		if size > corev1.MaxSecretSize {
			errs = append(errs, field.TooLong(field.NewPath("data"), "", corev1.MaxSecretSize))
		}
	}
	return errs
}

func validateMachine(spec api.MachineSpec, path *field.Path) field.ErrorList {
	errs := required(spec.MachineClassRef, path.Child("machineClassRef"))
	errs = append(errs, oneOf(spec.Power, path.Child("power"), api.PowerOff, api.PowerOn)...)
	errs = append(errs, metavalidation.ValidateLabels(spec.MachinePoolSelector, path.Child("machinePoolSelector"))...)
	for i, nic := range spec.NetworkInterfaces {
		path := path.Child("networkInterfaces").Index(i)
		if (nic.Ephemeral == nil) == (nic.NetworkInterfaceRef.Name == "") {
			errs = append(errs, field.Invalid(path, nic.Name, "must specify exactly one source"))
		} else if nic.Ephemeral != nil {
			path := path.Child("ephemeral", "networkInterfaceTemplate")
			errs = append(errs, metavalidation.ValidateLabels(nic.Ephemeral.Template.Metadata.Labels, path.Child("metadata", "labels"))...)
			errs = append(errs, validateInterface(nic.Ephemeral.Template.Spec, path.Child("spec"))...)
		}
	}
	for i, volume := range spec.Volumes {
		sources := []bool{volume.LocalDisk != nil, volume.Ephemeral != nil, volume.VolumeRef.Name != ""}
		if len(slices.DeleteFunc(sources, func(set bool) bool { return !set })) != 1 {
			errs = append(errs, field.Invalid(path.Child("volumes").Index(i), volume.Name, "must specify exactly one source"))
		}
	}
	return errs
}

func validateMachineChange(spec, old api.MachineSpec, path *field.Path) field.ErrorList {
	errs := apivalidation.ValidateImmutableField(spec.MachineClassRef, old.MachineClassRef, path.Child("machineClassRef"))
	if old.MachinePoolRef.Name != "" {
		errs = append(errs, apivalidation.ValidateImmutableField(spec.MachinePoolRef, old.MachinePoolRef, path.Child("machinePoolRef"))...)
	}
	for _, was := range old.Volumes {
		if was.LocalDisk != nil && was.LocalDisk.Image != "" && !slices.ContainsFunc(spec.Volumes, func(v api.MachineVolume) bool {
			return v.Name == was.Name && v.LocalDisk != nil && v.LocalDisk.Image == was.LocalDisk.Image
		}) {
			errs = append(errs, field.Forbidden(path.Child("volumes"), "the image of a local disk cannot be changed or removed"))
		}
	}
	return errs
}

func validateInterface(spec api.NetworkInterfaceSpec, path *field.Path) field.ErrorList {
	errs := append(required(spec.NetworkRef, path.Child("networkRef")), validateFamilies(spec.IPFamilies, path)...)
	if len(spec.IPs) != len(spec.IPFamilies) {
		errs = append(errs, field.Invalid(path.Child("ips"), len(spec.IPs), "must have one for each IP family"))
	}
	return errs
}

func validateLoadBalancer(spec api.LoadBalancerSpec, path *field.Path) field.ErrorList {
	errs := append(required(spec.NetworkRef, path.Child("networkRef")), validateFamilies(spec.IPFamilies, path)...)
	errs = append(errs, oneOf(spec.Type, path.Child("type"), api.Internal, api.Public)...)
	for i, source := range spec.IPs {
		if source.Ephemeral == nil {
			errs = append(errs, validateIP(source.Value, path.Child("ips").Index(i).Child("value"))...)
		}
	}
	seen := map[corev1.Protocol][]api.Port{}
	for i, port := range spec.Ports {
		path := path.Child("ports").Index(i)
		protocol := cmp.Or(port.Protocol, corev1.ProtocolTCP)
		// The real server never checks the first port of a protocol.
		if len(seen[protocol]) > 0 {
			for _, message := range validation.IsValidPortNum(int(port.Port)) {
				errs = append(errs, field.Invalid(path.Child("port"), port.Port, message))
			}
		}
		if slices.ContainsFunc(seen[protocol], func(other api.Port) bool {
			return port.Port <= max(other.Port, other.EndPort) && other.Port <= max(port.Port, port.EndPort)
		}) {
			errs = append(errs, field.Forbidden(path, "overlaps with another port range"))
		}
		seen[protocol] = append(seen[protocol], port)
	}
	return errs
}

func validateFamilies(families []corev1.IPFamily, spec *field.Path) (errs field.ErrorList) {
	if len(families) == 0 {
		return field.ErrorList{field.Required(spec.Child("ipFamilies"), "")}
	}
	for i, family := range families {
		errs = append(errs, oneOf(family, spec.Child("ipFamilies").Index(i), corev1.IPv4Protocol, corev1.IPv6Protocol)...)
	}
	return errs
}

func validateIP(ip string, path *field.Path) field.ErrorList {
	if _, err := netip.ParseAddr(ip); err != nil {
		return field.ErrorList{field.Invalid(path, ip, "must be an IP address")}
	}
	return nil
}

func required(ref api.Ref, path *field.Path) field.ErrorList {
	if ref.Name == "" {
		return field.ErrorList{field.Required(path, "")}
	}
	return nil
}

func oneOf[T ~string](value T, path *field.Path, allowed ...T) field.ErrorList {
	if !slices.Contains(allowed, value) {
		return field.ErrorList{field.NotSupported(path, value, allowed)}
	}
	return nil
}
