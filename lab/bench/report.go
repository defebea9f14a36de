package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

const (
	met    = "met"
	missed = "MISSED"
	failed = "FAILED"
)

type report struct {
	Scale    float64  `json:"scale"`
	Rounds   int      `json:"rounds"`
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

type series struct {
	Name   string    `json:"name,omitempty"`
	Median float64   `json:"median"`
	Rounds []float64 `json:"rounds"`
}

func newSeries(name string, rounds []float64) *series {
	sorted := slices.Sorted(slices.Values(rounds))
	n := len(sorted)
	return &series{Name: name, Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Rounds: rounds}
}

func (o outcome) series(s *side, u unit) (*series, error) {
	if o.err != nil {
		return nil, o.err
	}
	values := make([]float64, len(o.rounds))
	for i, f := range o.rounds {
		if values[i] = f[u]; !(values[i] > 0) || math.IsInf(values[i], 0) {
			return nil, fmt.Errorf("%s: %s is no usable figure", s.name, u.format(values[i]))
		}
	}
	return newSeries(s.name, values), nil
}

// ratio divides round by round. A side that ran once stands for every round.
func ratio(ours, baseline *series) *series {
	ratios := make([]float64, max(len(ours.Rounds), len(baseline.Rounds)))
	for i := range ratios {
		ratios[i] = ours.Rounds[i%len(ours.Rounds)] / baseline.Rounds[i%len(baseline.Rounds)]
	}
	return newSeries("", ratios)
}

func (r *report) add(m measure, ours, baseline outcome) {
	row := row{Name: m.name, Unit: m.unit, Target: m.targetText()}
	var oursErr, baselineErr error
	row.Ours, oursErr = ours.series(m.ours, m.unit)
	settings := m.ours.settings
	if m.baseline != nil {
		row.Baseline, baselineErr = baseline.series(m.baseline, m.unit)
		settings = slices.Concat(settings, m.baseline.settings)
	}
	if row.Ours != nil && row.Baseline != nil {
		row.Ratio = ratio(row.Ours, row.Baseline)
	}
	switch err := errors.Join(oursErr, baselineErr); {
	case err != nil:
		row.Result, row.Error = failed, err.Error()
	case row.Target == "":
	case m.target.met(cmp.Or(row.Ratio, row.Ours).Median):
		row.Result = met
	default:
		row.Result = missed
	}
	r.Rows = append(r.Rows, row)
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
