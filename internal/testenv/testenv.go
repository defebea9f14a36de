// Package testenv gives the project's tests a database and a broker with no
// set-up. A package that uses it declares
//
//	func TestMain(m *testing.M) { testenv.Main(m) }
//
// It imports only the root package, so that the others' internal tests can use it.
package testenv

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

// What tests share starts on first use, and Main stops it.
var shared struct {
	sync.Mutex
	inMain bool
	stops  []func()
}

// Main runs the tests, stops the servers they shared, fails if a goroutine is
// left over, and exits.
func Main(m *testing.M, ignore ...goleak.Option) {
	seedRapid()
	shared.inMain = true
	// Benchmarks keep the disk, so that a commit costs what it really does.
	flag.Parse()
	if flag.Lookup("test.bench").Value.String() == "" {
		UseMemory()
	}
	code := m.Run()
	Stop()
	if code == 0 {
		if err := goleak.Find(append(ignore, unstoppable...)...); err != nil {
			fmt.Fprintln(os.Stderr, "FAIL: the tests passed but left goroutines behind:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Stop stops the servers that the tests shared. No test can use them afterwards.
func Stop() {
	shared.Lock()
	defer shared.Unlock()
	for _, stop := range slices.Backward(shared.stops) {
		stop()
	}
	shared.stops = nil
}

// Libraries start these and offer no way to stop them.
var unstoppable = []goleak.Option{
	goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"), // sarama
	goleak.IgnoreAnyFunction("net/http.(*http2ClientConn).readLoop"),                // the download of PostgreSQL
}

// seedRapid makes property tests repeatable. The command line is parsed later,
// so -rapid.seed still wins, as does RAPID_SEED; 0 picks a random seed.
func seedRapid() {
	if seed := flag.Lookup("rapid.seed"); seed != nil && os.Getenv("RAPID_SEED") == "" {
		_ = seed.Value.Set("1")
	}
}

func requireMain(t testing.TB) {
	t.Helper()
	if !shared.inMain {
		t.Fatal("this package needs: func TestMain(m *testing.M) { testenv.Main(m) }")
	}
}

func stopAtExit(stop func()) {
	shared.Lock()
	defer shared.Unlock()
	shared.stops = append(shared.stops, stop)
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// Name returns a new name, valid for a schema, role, topic or consumer group,
// that shows which test made it.
func Name(t testing.TB) string { return uniqueName(t.Name()) }

func uniqueName(stem string) string {
	stem = notInName.ReplaceAllString(strings.ToLower(stem), "_")
	return fmt.Sprintf("%.36s_%.10s", stem, strings.ToLower(rand.Text()))
}
