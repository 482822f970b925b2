package command

import (
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/metrics"
)

type metricsFlag struct {
	Metrics string `placeholder:"HOST:PORT" help:"Serve Prometheus metrics at /metrics, and a health check at /healthz."`
}

// serveMetrics starts the metrics server. A command calls it before it writes anything, so that a busy port fails
// it with nothing done.
func (s *session) serveMetrics(flag metricsFlag) (err error) {
	if flag.Metrics == "" || s.metrics != nil {
		return nil
	}
	s.hideURLs(flag.Metrics)
	if s.metrics, err = metrics.Listen(flag.Metrics, s.Progress); err != nil {
		s.next = s.app.Name + " --help"
		return diag.List{diag.New(diag.Usage, diag.Position{}, "--metrics: %v", err).
			WithHelp("give an address of this machine and a free port, such as 127.0.0.1:9464; port 0 picks one")}
	}
	s.Log.Info("serving metrics", "url", "http://"+s.metrics.Address+"/metrics")
	return nil
}
