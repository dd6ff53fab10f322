package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"go.uber.org/zap"

	"github.com/berth-cni/berth/internal/control"
)

const (
	maxRequestBytes = 1 << 16
	transferTimeout = 10 * time.Second
)

type handler func(context.Context, json.RawMessage) (json.RawMessage, error)

// Handle serves an operation on the local socket, for control.Call. The
// context ends when the caller hangs up.
func Handle[Args, Result any](d *Daemon, op string, serve func(context.Context, Args) (Result, error)) {
	d.handlers[op] = func(ctx context.Context, encoded json.RawMessage) (json.RawMessage, error) {
		var args Args
		if err := json.Unmarshal(encoded, &args); err != nil {
			return nil, fmt.Errorf("decode the arguments of %s: %w", op, err)
		}
		result, err := serve(ctx, args)
		if err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}
}

// listenLocal claims the store for this agent and opens its socket.
func (d *Daemon) listenLocal(ctx context.Context) (release func(), err error) {
	if err := os.MkdirAll(d.DataDir, 0o700); err != nil {
		return nil, fmt.Errorf("ipam.dataDir: %w", err)
	}
	path := control.SocketPath(d.DataDir)
	lock := flock.New(path + ".lock")
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("ipam.dataDir: %w", err)
	case !locked:
		return nil, fmt.Errorf("another berthd already serves %s: stop it first", d.DataDir)
	}
	listener, err := listenPrivately(ctx, path)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the local socket: %w", err), lock.Close())
	}
	d.Go("local socket", func(ctx context.Context) error { return d.serveLocal(ctx, listener) })
	return func() {
		_ = listener.Close()
		_ = lock.Close()
	}, nil
}

func listenPrivately(ctx context.Context, path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return (&net.ListenConfig{Control: ownerOnly}).Listen(ctx, "unix", path)
}

func (d *Daemon) serveLocal(ctx context.Context, listener net.Listener) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var calls sync.WaitGroup
	defer calls.Wait()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		calls.Go(func() {
			if err := d.serveCall(ctx, conn); err != nil {
				d.Log.Debug("a call on the local socket was cut short", zap.Error(err))
			}
		})
	}
}

func (d *Daemon) serveCall(ctx context.Context, conn net.Conn) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	var request control.Request
	slow := time.AfterFunc(transferTimeout, hangUp)
	err := json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&request)
	slow.Stop()
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, conn) // returns when the caller hangs up
		hangUp()
	}()

	var reply control.Reply
	if serve, ok := d.handlers[request.Op]; !ok {
		reply.Error = fmt.Sprintf("this berthd does not offer %q: the feature is off, or the agent is older than its caller", request.Op)
	} else if reply.Result, err = serve(ctx, request.Args); err != nil {
		reply.Error = err.Error()
	}
	if ctx.Err() != nil {
		return ctx.Err() // a stopping agent must look absent, not as if it had refused
	}
	slow.Reset(transferTimeout)
	defer slow.Stop()
	return json.NewEncoder(conn).Encode(reply)
}
