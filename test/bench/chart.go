//go:build linux

package main

import (
	"bytes"
	_ "embed"
	"errors"
	"html/template"
)

//go:embed chart.svg.tmpl
var chartTemplate string

// The chart's measurements, in pixels.
const (
	chartTop  = 64
	rowHeight = 44
	barWidth  = 380
)

type chartRow struct {
	Y    int
	Work string
	Bars [2]chartBar // berth, then its best peer
}

type chartBar struct {
	Plugin, Value string
	Width         int
}

// chart draws every result in milliseconds against another plugin, each row
// scaled to its longer bar.
func (r report) chart() ([]byte, error) {
	var rows []chartRow
	for _, result := range r.Results {
		if result.Unit != "ms" || len(result.Figures) == 0 || result.Peer.Plugin == ownPools {
			continue
		}
		row := chartRow{Y: chartTop + len(rows)*rowHeight, Work: result.Work}
		berth := result.Figures[0]
		for i, f := range []figure{berth, result.Peer} {
			row.Bars[i] = chartBar{f.Plugin, number(f.Median), int(barWidth * f.Median / max(berth.Median, result.Peer.Median))}
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		return nil, errors.New("-chart: no scenario that times the plugin was run")
	}
	var svg bytes.Buffer
	err := template.Must(template.New("chart").Parse(chartTemplate)).Execute(&svg, struct {
		Machine string
		Height  int
		Rows    []chartRow
	}{r.Machine, chartTop + len(rows)*rowHeight, rows})
	return svg.Bytes(), err
}
