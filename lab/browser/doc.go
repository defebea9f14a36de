// Package browser tests the dashboard in headless Chromium. Its tests need the
// build tag "browser".
package browser
