// Package errtext makes an error fit to store.
package errtext

import "strings"

// Of is one short line of ASCII, so it suits a database of any encoding and any terminal,
// whatever a broker or a checker said.
func Of(err error) string {
	text := strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, strings.ReplaceAll(err.Error(), "\n", "; "))
	return text[:min(len(text), 1000)]
}
