package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// sampleEvery is how often the memory of a tool's processes is added up.
const sampleEvery = 100 * time.Millisecond

// watchMemory samples a process and its descendants. stop returns the most that they held together, in MiB.
func watchMemory(pid int) (stop func() float64) {
	done := make(chan struct{})
	result := make(chan float64)
	go func() {
		tick := time.NewTicker(sampleEvery)
		most := 0
		defer tick.Stop()
		for {
			most = max(most, residentBytes(strconv.Itoa(pid)))
			select {
			case <-tick.C:
			case <-done:
				result <- float64(most) / (1 << 20)
				return
			}
		}
	}()
	return func() float64 {
		close(done)
		return <-result
	}
}

// residentBytes adds up a process and its descendants. One that ends meanwhile counts as nothing.
func residentBytes(pid string) int {
	var size, resident int
	statm, _ := os.ReadFile(filepath.Join("/proc", pid, "statm"))
	_, _ = fmt.Sscan(string(statm), &size, &resident)
	total := resident * os.Getpagesize()
	lists, _ := filepath.Glob(filepath.Join("/proc", pid, "task", "*", "children"))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			total += residentBytes(child)
		}
	}
	return total
}
