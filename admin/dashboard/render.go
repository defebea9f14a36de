package dashboard

import (
	"crypto/rand"
	"embed"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/display"
)

//go:embed templates assets
var files embed.FS

// page is what a view has to show.
type page struct {
	template string
	Title    string
	// Live pages are fetched again every few seconds.
	Live bool
	Data any
}

// frame is a page with what surrounds it.
type frame struct {
	page
	Schema, Section string
	// Schemas has every name, if there are several.
	Schemas  []string
	Notices  []notice
	Query    url.Values
	ReadOnly bool
}

var templates = func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"line": display.Line, "lines": display.Lines, "brief": func(s string) string { return display.Brief(s, 160) },
		"age": display.Age, "time": display.Time, "bytes": display.Bytes, "reach": display.Reach,
		"number": display.Number[int64], "capped": display.Capped, "estimated": display.Estimated,
		"when":    func(t time.Time) string { return display.When(t, time.Now()) },
		"waiting": func(n int) string { return display.Capped(int64(n), n >= 1000) },
		"lag":     display.Lag, "rate": display.Rate, "decimal": func(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) },
		"stored": storedLink, "back": backToList, "in": inSchema,
		"heading": newHeading, "link": link, "content": newContent, "spans": codeSpans, "tone": tone,
	}).ParseFS(files, "templates/layout.html"))
	pages := map[string]*template.Template{}
	for _, name := range []string{"overview", "search", "handlers", "handler", "steer-handler", "parked", "parked-event", "dead-letters", "dead-letter", "stored", "stored-message", "sagas", "saga", "confirm", "error"} {
		pages[name] = template.Must(template.Must(layout.Clone()).ParseFS(files, "templates/"+name+".html"))
	}
	return pages
}()

func (d *Dashboard) render(w http.ResponseWriter, status int, section string, query url.Values, p page) {
	f := frame{page: p, Schema: d.name, Section: section, Notices: notices(query, p), Query: query, ReadOnly: d.readOnly}
	if len(d.schemas) > 1 {
		for _, s := range d.schemas {
			f.Schemas = append(f.Schemas, s.name)
		}
	}
	var html strings.Builder
	if err := templates[p.template].Execute(&html, f); err != nil {
		http.Error(w, "The page could not be shown: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = addressCompleter(d.nameInLinks(d.schema)).WriteString(w, html.String())
}

// addressCompleter adds the schema to every link and form of a page that names none, and marks each
// POST form with this showing of the page. It is done here so that no template can forget it, and so
// send a repair to the wrong schema. Users' text cannot match, since its quotes have been escaped.
func addressCompleter(schemaName string) *strings.Replacer {
	const post, href, viewField = `method="post" action="`, `href="`, `<input type="hidden" name="view"`
	start := template.HTMLEscapeString(inSchema(schemaName, "?"))
	pairs := []string{post + "?", post + start + sendingParameter + "=" + rand.Text() + "&amp;"}
	if schemaName != "" {
		named := href + "?" + schemaParameter + "="
		field := `<input type="hidden" name="` + schemaParameter + `" value="` + template.HTMLEscapeString(schemaName) + `">`
		pairs = append(pairs, named, named, href+"?", href+start, viewField, field+viewField)
	}
	return strings.NewReplacer(pairs...)
}

var assetTypes = map[string]string{"style.css": "text/css; charset=utf-8", "live.js": "text/javascript; charset=utf-8", "icon.svg": "image/svg+xml"}

func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	content, err := files.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", assetTypes[name])
	w.Header().Set("Cache-Control", "private, max-age=300")
	_, _ = w.Write(content) //nolint:gosec // an embedded file
}

// link returns the address of a view. The rest are names and values in turn, and
// url.Values to start from. An empty value is left out.
func link(view string, rest ...any) string {
	query := url.Values{}
	for len(rest) > 0 {
		if base, ok := rest[0].(url.Values); ok {
			maps.Copy(query, base)
			rest = rest[1:]
			continue
		}
		if value := fmt.Sprint(rest[1]); value != "" {
			query.Set(fmt.Sprint(rest[0]), value)
		}
		rest = rest[2:]
	}
	query.Set("view", view)
	return "?" + query.Encode()
}

// heading is the top of a list whose rows can be retried and discarded.
type heading struct {
	frame
	About string
}

func newHeading(f frame, about string) heading { return heading{f, about} }

// content is what parked events and dead letters both have.
type content struct {
	Error, Payload, Note string
	Headers              [][2]string
}

func newContent(failure string, headers map[string]string, payload []byte) content {
	c := content{Error: failure}
	c.Payload, c.Note = display.Payload(headers, payload)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		c.Headers = append(c.Headers, [2]string{name, headers[name]})
	}
	return c
}

type span struct {
	Text string
	Code bool
}

// codeSpans splits a finding's text at its backquotes.
func codeSpans(text string) (spans []span) {
	for i, part := range strings.Split(text, "`") {
		spans = append(spans, span{part, i%2 == 1})
	}
	return spans
}

// tone is the colour of a state, a status or an entry of a saga's history.
func tone(state any) string {
	switch fmt.Sprint(state) {
	case "parked", "dead letter", "stuck", "failed", "problem", "gone", "hung", "behind":
		return "bad"
	case "retrying", "waiting", "compensating", "rejected", "timed out", "aborted", "discarded", "warning", "paused", "pausing", "stopped":
		return "warn"
	case "sent", "done", "completed", "finished", "handled":
		return "good"
	case "pending", "running", "queued", "resumed", "preparing", "replaying":
		return "busy"
	}
	return "quiet"
}
