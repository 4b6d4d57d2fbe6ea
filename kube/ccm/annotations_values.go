package ccm

import (
	"fmt"
	"strconv"
	"time"

	"github.com/muster/muster/provider"
)

// These parse the values of annotations.

func asText(value string) (string, error) { return value, nil }

func asBool(value string) (bool, error) {
	yes, err := strconv.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("%q is neither true nor false", value)
	}
	return yes, nil
}

func asPositive(value string) (int, error) {
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a whole number above zero", value)
	}
	return int(n), nil
}

// asLimit takes -1 for no limit.
func asLimit(value string) (int, error) {
	if value == "-1" {
		return -1, nil
	}
	return asPositive(value)
}

func asMilliseconds(value string) (provider.Duration, error) {
	n, err := asPositive(value)
	return provider.Duration(time.Duration(n) * time.Millisecond), err
}

// asMillisecondsOrZero is for a timeout whose default is zero. In an extension, zero means the default.
func asMillisecondsOrZero(value string) (provider.Duration, error) {
	if value == "0" {
		return 0, nil
	}
	return asMilliseconds(value)
}

func asSeconds(value string) (provider.Duration, error) {
	n, err := asPositive(value)
	return provider.Duration(time.Duration(n) * time.Second), err
}
