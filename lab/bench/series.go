package main

import (
	"fmt"
	"math"
)

// series is one figure over the rounds.
type series struct {
	Name string `json:"name,omitempty"`
	// Mean is geometric, so that the mean of the ratios is the ratio of the means.
	Mean float64 `json:"mean"`
	// Margin gives the mean's 95% confidence interval, from Mean/(1+Margin) to
	// Mean*(1+Margin). It is zero for a single round.
	Margin float64   `json:"margin"`
	Rounds []float64 `json:"rounds"`
	// ProcessCPU and PostgresCPU are the microseconds that each message took, if known.
	ProcessCPU  float64 `json:"process_cpu_us,omitempty"`
	PostgresCPU float64 `json:"postgres_cpu_us,omitempty"`
}

// studentT holds the two-sided 95% points of Student's t, from 1 degree of freedom on.
var studentT = []float64{12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13}

func newSeries(name string, rounds []float64) *series {
	n := float64(len(rounds))
	var mean, squares float64
	for _, value := range rounds {
		mean += math.Log(value) / n
	}
	for _, value := range rounds {
		deviation := math.Log(value) - mean
		squares += deviation * deviation
	}
	s := &series{Name: name, Mean: math.Exp(mean), Rounds: rounds}
	if len(rounds) > 1 {
		t := studentT[min(len(rounds)-1, len(studentT))-1]
		s.Margin = math.Expm1(t * math.Sqrt(squares/(n-1)/n))
	}
	return s
}

// outcome is what came of a side: its figures in each round, up to a failure.
type outcome struct {
	rounds []figures
	err    error
}

func (o outcome) series(s *side, u unit) (*series, error) {
	if o.err != nil {
		return nil, o.err
	}
	values := make([]float64, len(o.rounds))
	for i, f := range o.rounds {
		values[i] = f[u]
		if !(values[i] > 0) || math.IsInf(values[i], 0) {
			return nil, fmt.Errorf("%s: %s is no usable figure", s.name, u.format(values[i]))
		}
	}
	got := newSeries(s.name, values)
	if u == perSecond {
		for _, f := range o.rounds {
			got.ProcessCPU += f[processCPU] / float64(len(o.rounds))
			got.PostgresCPU += f[postgresCPU] / float64(len(o.rounds))
		}
	}
	return got, nil
}

// pairedWith leaves out the rounds that the other side did not run. A side that
// ran once stands for every round.
func (o outcome) pairedWith(other outcome) outcome {
	if len(other.rounds) > 1 {
		o.rounds = o.rounds[:min(len(o.rounds), len(other.rounds))]
	}
	return o
}

// ratio divides round by round.
func ratio(ours, baseline *series) *series {
	ratios := make([]float64, max(len(ours.Rounds), len(baseline.Rounds)))
	for i := range ratios {
		ratios[i] = ours.Rounds[i%len(ours.Rounds)] / baseline.Rounds[i%len(baseline.Rounds)]
	}
	return newSeries("", ratios)
}
