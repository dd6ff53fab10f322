//go:build linux

package main

import (
	"encoding/xml"
	"path/filepath"
	"strings"
	"testing"
)

func TestSummarise(t *testing.T) {
	var samples []float64
	for i := 200; i > 0; i-- {
		samples = append(samples, float64(i))
	}
	want := figure{Plugin: "berth", Samples: 200, Median: 100.5, P99: 198, Max: 200}
	if got := summarise("berth", samples); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

var figures = []figure{{Plugin: "berth", Median: 10, Max: 16}, {Plugin: "ptp", Median: 40}, {Plugin: "bridge", Median: 20}}

func TestBerthIsJudgedAgainstTheBestPeer(t *testing.T) {
	for _, test := range []struct {
		limit limit
		peer  string
		met   bool
	}{
		{limit{atMost, 0.5}, "bridge", true},
		{limit{atMost, 0.4}, "bridge", false},
		{limit{atLeast, 0.25}, "ptp", true},
		{limit{atLeast, 0.4}, "ptp", false},
		{limit{ceiling, 17}, "bridge", true},
		{limit{ceiling, 15}, "bridge", false},
	} {
		if got := (result{Figures: figures, Limit: test.limit}).judged(); got.Peer.Plugin != test.peer || got.Met != test.met {
			t.Errorf("%v: peer %s, met %t; want %s, %t", test.limit, got.Peer.Plugin, got.Met, test.peer, test.met)
		}
	}
}

func TestChartIsDrawnFromSavedResults(t *testing.T) {
	measured := report{Format: reportFormat, Results: []result{
		result{Work: "ADD & <DEL>", Unit: "ms", Figures: figures, Limit: limit{atMost, 1}}.judged(),
	}}
	file := filepath.Join(t.TempDir(), "bench.json")
	if err := save(file, measured.marshal); err != nil {
		t.Fatal(err)
	}
	loaded, err := load(options{from: file})
	if err != nil {
		t.Fatal(err)
	}
	text, err := loaded.chart()
	if err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Labels []string `xml:"g>text"`
		Bars   []struct {
			Width int `xml:"width,attr"`
		} `xml:"g>rect"`
	}
	if err := xml.Unmarshal(text, &svg); err != nil {
		t.Fatal(err)
	}
	if got, want := strings.Join(svg.Labels, "; "), "ADD & <DEL>; berth 10.0 ms; bridge 20.0 ms"; got != want {
		t.Errorf("labels: got %q, want %q", got, want)
	}
	if len(svg.Bars) != 2 || svg.Bars[0].Width*2 != svg.Bars[1].Width {
		t.Errorf("bars: got %v, want the first half as long as the second", svg.Bars)
	}
}
