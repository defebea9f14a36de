package steering_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"
)

func TestARaisedRateIsNotHeldUpByAnInstanceThatHasYetToHearOfIt(t *testing.T) {
	r := newRig(t)
	broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	r.start(setup{sub: broker})
	r.until(totals, instances(1))
	require.NoError(t, r.SetRate(t.Context(), totals, 0.001))
	r.awaitRows(`handler_instances WHERE convert_from(report, 'UTF8')::json ->> 'revision' = '1'`, 1)

	require.NoError(t, r.SetRate(t.Context(), totals, 1000))
	require.NoError(t, broker.Publish(r.topic, r.events(1, time.Now())...))
	require.Zero(t, r.count("handlers WHERE rate_used_until > now() + interval '1 minute'"))
}
