package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

const (
	met    = "met"
	missed = "MISSED"
	failed = "FAILED"
)

type report struct {
	Scale    float64  `json:"scale"`
	Stack    []string `json:"stack"`
	Rows     []row    `json:"measures"`
	Settings []string `json:"settings"`
}

type row struct {
	Name     string  `json:"name"`
	Unit     unit    `json:"unit"`
	Ours     *series `json:"ours,omitempty"`
	Baseline *series `json:"baseline,omitempty"`
	Ratio    *series `json:"ratio,omitempty"`
	Target   string  `json:"target,omitempty"`
	// Result is empty for a measure without a target.
	Result string `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`
}

// judged is the series that the target applies to.
func (r row) judged() *series { return cmp.Or(r.Ratio, r.Ours) }

func newRow(m measure, ours, baseline outcome) row {
	r := row{Name: m.name, Unit: m.unit, Target: m.targetText()}
	var oursErr, baselineErr error
	r.Ours, oursErr = ours.pairedWith(baseline).series(m.ours, m.unit)
	if m.baseline != nil {
		r.Baseline, baselineErr = baseline.pairedWith(ours).series(m.baseline, m.unit)
	}
	if r.Ours != nil && r.Baseline != nil {
		r.Ratio = ratio(r.Ours, r.Baseline)
	}
	err := errors.Join(oursErr, baselineErr)
	switch {
	case err != nil:
		r.Result, r.Error = failed, err.Error()
	case r.Target == "":
	case m.target.met(r.judged().Mean):
		r.Result = met
	default:
		r.Result = missed
	}
	return r
}

func (r *report) add(m measure, ours, baseline outcome) {
	settings := m.ours.settings
	if m.baseline != nil {
		settings = slices.Concat(settings, m.baseline.settings)
	}
	r.Rows = append(r.Rows, newRow(m, ours, baseline))
	for _, setting := range settings {
		if !slices.Contains(r.Settings, setting) {
			r.Settings = append(r.Settings, setting)
		}
	}
}

// failure names the measures that went wrong and, if asked, those that missed.
func (r *report) failure(check bool) error {
	var errs []error
	for _, row := range r.Rows {
		if row.Result == failed {
			errs = append(errs, fmt.Errorf("%s failed: %s", row.Name, row.Error))
		} else if check && row.Result == missed {
			errs = append(errs, fmt.Errorf("%s missed its target of %s", row.Name, row.Target))
		}
	}
	return errors.Join(errs...)
}
