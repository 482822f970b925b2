package e2e

import (
	"net"
	"net/url"
	"testing"
)

func TestInitWarnsOfATargetThatItCannotReach(t *testing.T) {
	t.Parallel()
	source := dbPostgres(t, uxTable)
	silent, err := net.Listen("tcp", "127.0.0.1:0") // it never answers
	dbMust(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	login := url.UserPassword("u", uxPassword).String() + "@" + silent.Addr().String()
	for name, c := range map[string]struct{ target, want string }{
		"absent":          {dbEditURL(t, source.URL, func(u *url.URL) { u.Path = `/Not "made"` }), "`CREATE DATABASE \"Not \"\"made\"\"\"`"},
		"silent postgres": {"postgres://" + login + "/shop?connect_timeout=600", "no answer in 2s"},
		"silent mongo":    {"mongodb://" + login + "/shop?serverSelectionTimeoutMS=600000", "no answer in 2s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := uxProject(t, source.URL, c.target)
			uxWantNone(t, p.Run("init").WantExit(0).WantOutput("W0501", c.want, "wrote ./ferry"), uxPassword, url.QueryEscape(uxPassword))
			p.Run("validate").WantExit(0)
		})
	}
	uxWantNone(t, uxProject(t, source.URL, dbPostgres(t, "SELECT").URL).Run("init").WantExit(0), "W0501")
}
