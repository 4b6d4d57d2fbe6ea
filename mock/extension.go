package mock

// noExtension refuses whatever a spec has for this provider, as it has no settings of its own.
type noExtension struct{}

func (*noExtension) ProviderName() string { return name }
