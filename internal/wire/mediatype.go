package wire

import (
	"strings"

	"github.com/millrace-go/millrace/internal/setting"
)

// ContentType returns the header MetaContentType, also if it is spelled as in HTTP.
func ContentType(headers map[string]string) string {
	if value, ok := headers[MetaContentType]; ok {
		return value
	}
	return headers["Content-Type"]
}

// MediaType returns a content type in lower case, without its parameters.
func MediaType(contentType string) string {
	mediaType, _, _ := strings.Cut(setting.Unquote(contentType), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// IsJSON reports whether a content type is JSON, or a format that is written in JSON.
func IsJSON(contentType string) bool {
	mediaType := MediaType(contentType)
	return strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json")
}
