package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/millrace-go/millrace/internal/setting"
)

// tokenTimeout bounds a call of Token, behind which all requests to a broker wait.
const tokenTimeout = 10 * time.Second

// SASL holds credentials for the brokers. The zero value means no
// authentication. Printing or logging it never shows a secret.
type SASL struct {
	// Mechanism is PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, in any letter
	// case. PLAIN and OAUTHBEARER send their secret as it is, so use them with TLS.
	Mechanism string
	// User and Password are for PLAIN and SCRAM.
	User     string
	Password string
	// Token returns a bearer token for OAUTHBEARER. It is called concurrently, for
	// each new connection and before a broker's session expires, so it should cache
	// its token. Its context ends after 10 seconds.
	Token func(ctx context.Context) (string, error)
	// Extensions go with each token, for services that ask for them.
	Extensions map[string]string
}

// Format prints s without its password, whatever the verb.
func (s SASL) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "{Mechanism:%s User:%s Password:[hidden]}", s.Mechanism, s.User)
}

// MarshalJSON leaves the password out, because structured loggers print a
// configuration as JSON.
func (s SASL) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct{ Mechanism, User string }{s.Mechanism, s.User})
}

func (s SASL) isZero() bool {
	return s.Mechanism+s.User+s.Password == "" && s.Token == nil && len(s.Extensions) == 0
}

func (s SASL) mechanism() (sasl.Mechanism, error) {
	// A value from a file brings its line end, and perhaps a byte order mark. Spaces
	// can be part of a password, so those stay.
	s.User = setting.Trim(s.User)
	s.Password = strings.Trim(s.Password, "\r\n\uFEFF")

	var mechanism sasl.Mechanism
	switch strings.ToUpper(setting.Unquote(s.Mechanism)) {
	case "PLAIN":
		mechanism = plain.Auth{User: s.User, Pass: s.Password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = scram.Auth{User: s.User, Pass: s.Password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = scram.Auth{User: s.User, Pass: s.Password}.AsSha512Mechanism()
	case "OAUTHBEARER":
		return s.bearer()
	default:
		return nil, fmt.Errorf("unknown SASL mechanism %q: use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER", s.Mechanism)
	}
	if s.User == "" || s.Password == "" || s.Token != nil || len(s.Extensions) > 0 {
		return nil, fmt.Errorf("SASL %s needs both a User and a Password, and takes no Token or Extensions", mechanism.Name())
	}
	return mechanism, nil
}

func (s SASL) bearer() (sasl.Mechanism, error) {
	if s.Token == nil || s.User != "" || s.Password != "" {
		return nil, errors.New("SASL OAUTHBEARER needs a Token function, and takes no User or Password")
	}
	extensions := maps.Clone(s.Extensions)
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
		defer cancel()
		token, err := s.Token(ctx)
		if err != nil {
			// Not wrapped: franz-go would take a timeout or a network error for its own.
			return oauth.Auth{}, errors.New("get a SASL token: " + err.Error())
		}
		// A token read from a file often ends in a newline, and none has white space of its own.
		return oauth.Auth{Token: setting.Trim(token), Extensions: extensions}, nil
	}), nil
}
