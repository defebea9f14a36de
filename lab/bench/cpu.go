package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// cpuTime is what has been used so far, in user and kernel mode together.
type cpuTime struct{ process, postgres time.Duration }

// cpuTime reads both clocks. PostgreSQL's stays at zero where there is no /proc.
func (s *stack) cpuTime() cpuTime {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on a bad argument
	return cpuTime{time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), familyTime(s.postgres.Process().Pid)}
}

// familyTime adds up a process and its children, living or ended.
func familyTime(pid int) time.Duration {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	if err != nil {
		return 0
	}
	total := runTime(pid) + endedChildrenTime(pid)
	for field := range strings.FieldsSeq(string(children)) {
		child, _ := strconv.Atoi(field) // the kernel writes only numbers here
		total += runTime(child)
	}
	return total
}

// runTime asks the scheduler, since ticks of 10 ms are too coarse for dozens of
// processes. It is zero for one that has just ended.
func runTime(pid int) time.Duration {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, _ := process.Schedstat()
	return time.Duration(stat.RunningNanoseconds)
}

func endedChildrenTime(pid int) time.Duration {
	const tick = 10 * time.Millisecond
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, _ := process.Stat()
	return time.Duration(stat.CUTime+stat.CSTime) * tick
}
