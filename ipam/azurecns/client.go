package azurecns

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-cni/berth/ipam"
)

// maxReply is far above the largest honest reply, the whole state of a node with a few thousand addresses.
const maxReply = 16 << 20

// client speaks CNS's HTTP API. Each method tries once.
type client struct {
	url string
	// transport is used bare: CNS is on this node, so neither a proxy from the environment nor a redirect applies.
	transport http.RoundTripper
	// noRecords and old are set once CNS has proved to lack the endpoint calls, and the plural ones.
	noRecords, old bool
}

func newClient(url string) *client {
	return &client{url: url, transport: &http.Transport{DisableKeepAlives: true}}
}

func (c *client) call(ctx context.Context, method, path string, body []byte) (*reply, error) {
	if c.url == "" {
		return nil, fmt.Errorf("%w: cnsurl is not valid", errUnanswered)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("%w to %s: %w", errUnanswered, path, err)
	}
	defer func() { _ = resp.Body.Close() }()

	switch {
	case resp.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", path, errNoSuchCall)
	case resp.StatusCode >= http.StatusInternalServerError:
		return nil, fmt.Errorf("%w to %s: HTTP status %d", errUnanswered, path, resp.StatusCode)
	case resp.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%s: HTTP status %d; check cnsurl", path, resp.StatusCode)
	}
	answer, err := decodeReply(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return nil, fmt.Errorf("%w to %s: %w", errUnanswered, path, err)
	}
	return answer, answer.refusal()
}

// exchange makes an address call, or on an older CNS the single-address call that it replaced.
func (c *client) exchange(ctx context.Context, verb string, req request) (*reply, error) {
	body, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	answer, err := c.call(ctx, http.MethodPost, "/network/"+verb+"ipconfigs", body)
	if !errors.Is(err, errNoSuchCall) {
		return answer, err
	}

	c.old = true
	if len(req.Desired) > 1 {
		return nil, fmt.Errorf("%w: this CNS gives a container one address, and %v were asked for", ipam.ErrRefused, req.Desired)
	}
	if len(req.Desired) == 1 {
		req.OldDesired, req.Desired = req.Desired[0], nil
	}
	if body, err = json.Marshal(req); err != nil {
		return nil, err
	}
	return c.call(ctx, http.MethodPost, "/network/"+verb+"ipconfig", body)
}

// request allocates the container's addresses, or returns those that it has.
func (c *client) request(ctx context.Context, req request) ([]grant, error) {
	answer, err := c.exchange(ctx, "request", req)
	if err != nil {
		return nil, err
	}
	return answer.Grants, nil
}

// release frees every address of a container. CNS reports success for one that it does not know.
func (c *client) release(ctx context.Context, containerID, ifName string) error {
	_, err := c.exchange(ctx, "release", newRequest(containerID, ifName))
	return err
}

// holding is what CNS has on record for one container.
type holding struct {
	addresses []netip.Addr
	// ifNames is empty where CNS does not tell.
	ifNames []string
	// unmanaged is set where CNS keys the holding as it does without ManageEndpointState.
	unmanaged bool
}

// record reads a container's endpoint record, which only a managed CNS keeps.
func (c *client) record(ctx context.Context, containerID string) (holding, error) {
	answer, err := c.call(ctx, http.MethodGet, "/network/endpoints/"+cnsID(containerID), nil)
	var refused *refusal
	switch {
	case err == nil:
		return answer.Endpoint.holding(), nil
	case errors.As(err, &refused) && refused.Code == codeNoRecord:
		return holding{}, nil
	case errors.As(err, &refused) && refused.Code == codeUnexpected && answer.Nested == nil:
		// A managed CNS has the same code for a broken store, but nests it.
		return holding{}, errUnmanaged
	default:
		return holding{}, err
	}
}

// inventory is the state of every address that CNS has.
type inventory struct {
	// held is keyed by container ID.
	held map[string]holding
	// available counts the free addresses of each family that CNS has, by their length in bits.
	available map[int]int
}

func (c *client) inventory(ctx context.Context) (inventory, error) {
	answer, err := c.call(ctx, http.MethodPost, "/debug/restdata", nil)
	if err != nil {
		return inventory{}, err
	}
	all := inventory{held: map[string]holding{}, available: map[int]int{}}
	for _, status := range answer.State.Addresses {
		free := all.available[status.Address.BitLen()]
		switch {
		case status.State == "Available":
			free++
		case status.State == "Assigned" && status.Pod.ContainerID != "":
			id := strings.TrimRight(status.Pod.ContainerID, idPadding)
			all.held[id] = holding{
				addresses: append(all.held[id].addresses, status.Address),
				unmanaged: status.Pod.KeyScheme == keyedByInterface,
			}
		}
		all.available[status.Address.BitLen()] = free
	}
	return all, nil
}

// holding returns what a container holds, from the best source that this CNS
// offers. It fails with errNoSuchCall if there is none.
func (c *client) holding(ctx context.Context, containerID string) (holding, error) {
	held, err := c.record(ctx, containerID)
	if !errors.Is(err, errNoSuchCall) {
		return held, err
	}
	c.noRecords = true
	all, err := c.inventory(ctx)
	return all.held[containerID], err
}

// exhausted reports whether a request would fail for want of an address in some family.
func (i inventory) exhausted() bool {
	return len(i.available) == 0 || slices.Contains(slices.Collect(maps.Values(i.available)), 0)
}
