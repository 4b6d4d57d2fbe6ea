package ironcore

import (
	"regexp"

	"github.com/muster/muster/provider"
)

var missingClass = regexp.MustCompile(`(machine|volume) class "[^"]*" not found`)

// classifyCreate corrects what Kubernetes' conventions get wrong about IronCore.
// Its quota check answers 500 for a class that does not exist, which no retry cures.
func classifyCreate(err error) error {
	e := provider.AsError(err)
	match := missingClass.FindStringSubmatch(e.Message)
	if e.Code != provider.ErrUnavailable || match == nil {
		return err
	}
	e.Code = provider.ErrInvalid
	e.Field = fieldMachineType
	e.Message = match[0]
	if match[1] == "volume" {
		e.Field = string(provider.FieldDiskType)
	}
	return e
}
