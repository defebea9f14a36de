// Package tutorial tests docs/tutorial.md by following it.
package tutorial
