package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tool is a program that can bring the workload to a size.
type tool struct {
	name    string
	command func(ctx context.Context, size int) *exec.Cmd
}

func fleet(c cloud, program, dir, name string) tool {
	return tool{"fleet", func(ctx context.Context, size int) *exec.Cmd {
		verb := "apply"
		if size == 0 {
			verb = "destroy"
		}
		cmd := exec.CommandContext(ctx, program, verb, "-f", "-", "--cloud", c.url)
		cmd.Dir = dir
		cmd.Stdin = strings.NewReader(strings.NewReplacer("NAME", name, "SIZE", strconv.Itoa(size)).Replace(c.forFleet))
		return cmd
	}}
}

// openTofu prepares a working directory, which is not measured.
func openTofu(ctx context.Context, c cloud, program, plugins, dir, name string) (tool, error) {
	config := filepath.Join(dir, "tofurc")
	if err := errors.Join(
		os.WriteFile(config, fmt.Appendf(nil, "provider_installation {\n  filesystem_mirror {\n    path = %q\n  }\n}\n", plugins), 0o600),
		os.WriteFile(filepath.Join(dir, "workload.tf"), c.forTofu, 0o600),
	); err != nil {
		return tool{}, err
	}
	command := func(ctx context.Context, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, program, append(args, "-input=false", "-no-color")...)
		cmd.Dir = dir
		cmd.Env = []string{"TF_CLI_CONFIG_FILE=" + config, "CHECKPOINT_DISABLE=1"}
		return cmd
	}
	if output, err := command(ctx, "init").CombinedOutput(); err != nil {
		return tool{}, fmt.Errorf("tofu init: %w\n%s", err, output)
	}
	return tool{"OpenTofu", func(ctx context.Context, size int) *exec.Cmd {
		verb := "apply"
		if size == 0 {
			verb = "destroy"
		}
		return command(ctx, verb, "-auto-approve", "-var=name="+name, "-var=size="+strconv.Itoa(size))
	}}, nil
}

// measure runs the workload. After a failure it destroys what was made.
func (t tool) measure(ctx context.Context, c cloud) ([]measurement, error) {
	var (
		measurements []measurement
		size         int
	)
	for _, s := range c.steps {
		fmt.Fprintf(os.Stderr, "%s: %s\n", t.name, s.name)
		m, err := t.run(ctx, c, s.size)
		if err == nil {
			err = check(m.requests, size, s.size)
		}
		if err != nil {
			_, cleanup := t.run(context.WithoutCancel(ctx), c, 0)
			return nil, errors.Join(fmt.Errorf("%s, %s: %w", t.name, s.name, err), cleanup)
		}
		measurements = append(measurements, m)
		size = s.size
	}
	return measurements, nil
}

func (t tool) run(ctx context.Context, c cloud, size int) (measurement, error) {
	cmd := t.command(ctx, size)
	cmd.Env = append(append(cmd.Env, "PATH="+os.Getenv("PATH"), "HOME="+cmd.Dir), c.env...)
	// Killed, OpenTofu would forget what it has made.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	m := measurement{began: time.Now()}
	var output strings.Builder
	cmd.Stdout = &output
	cmd.Stderr = &output
	if err := cmd.Start(); err != nil {
		return m, err
	}
	peakMemory := watchMemory(cmd.Process.Pid)
	err := cmd.Wait()
	m.took = time.Since(m.began)
	m.requests = c.take()
	m.peakMiB = peakMemory()
	if err != nil {
		return m, fmt.Errorf("%w\n%s", err, &output)
	}
	// The kernel's figure is in KiB, and misses no peak.
	m.largestMiB = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	m.peakMiB = max(m.peakMiB, m.largestMiB)
	return m, nil
}

// check makes sure, from the writes that the cloud accepted, that a step did its work.
func check(requests []request, from, to int) error {
	servers := from
	writes := 0
	for _, r := range requests {
		if !r.write || r.status >= 300 {
			continue
		}
		writes++
		servers += r.servers
	}
	if servers != to {
		return fmt.Errorf("it left %d servers, not %d", servers, to)
	}
	if from == to && writes > 0 {
		return fmt.Errorf("it made %d writes with nothing to change", writes)
	}
	return nil
}
