package bom_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/bom"
)

func TestOnlyALeadingMarkIsDropped(t *testing.T) {
	require.Equal(t, "{}", string(bom.Trim([]byte("\uFEFF{}"))))
	require.Equal(t, "\"\uFEFF\"", string(bom.Trim([]byte("\"\uFEFF\""))))
	require.Nil(t, bom.Trim(nil))
}
