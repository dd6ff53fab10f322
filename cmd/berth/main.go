// A process of a few milliseconds has no need to watch its CPU limit for changes.
//go:debug updatemaxprocs=0

// Berth is the CNI plugin.
package main

import (
	"context"
	"fmt"
	"os"

	_ "github.com/berth-cni/berth/internal/headstart"
	"github.com/berth-cni/berth/plugin"
)

func main() {
	if _, called := os.LookupEnv("CNI_COMMAND"); !called {
		fmt.Println(plugin.About())
		return
	}
	os.Exit(plugin.Run(context.Background(), os.Getenv, os.Stdin, os.Stdout))
}
