// Package admin shows what is stuck and why, and repairs it.
package admin
