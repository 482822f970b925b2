package main

import (
	"math"
	"os"
)

func forgetOwnPeak() {}

func peakMB(*os.ProcessState) float64 { return math.NaN() }
