package azurecns

import (
	"errors"
	"fmt"

	"github.com/berth-cni/berth/ipam"
)

var (
	// errUnanswered marks a call whose outcome is unknown: CNS may have acted on it.
	errUnanswered = errors.New("no usable answer")
	// errNoSuchCall marks a call that this release or listener of CNS lacks.
	errNoSuchCall  = errors.New("no such call; check cnsurl")
	errNoAddresses = errors.New("it has no address to give")
	errUnmanaged   = errors.New("it does not manage endpoint state, which is unsafe: on a restart it asks azure-vnet which addresses " +
		"are in use, takes Berth's for free and hands them out twice; set ManageEndpointState to true in its configuration")
)

// codeOf returns the code with which CNS refused a call, or zero.
func codeOf(err error) int {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.Code
	}
	return 0
}

func unallocated(err error) bool {
	return codeOf(err) == codeNotAllocated || errors.Is(err, errNoAddresses)
}

// retryable reports whether the same request may yet succeed. CNS has one code
// for an empty pool, which may grow, and for a desired address that is taken.
func retryable(err error, desired bool) bool {
	if unallocated(err) {
		return !desired
	}
	// The older calls are invalid until the node has its network container.
	return errors.Is(err, errUnanswered) || codeOf(err) == codeUnexpected || codeOf(err) == codeInvalid
}

// classify marks a failure with the ipam error that decides its CNI code.
func (b *Backend) classify(err error, desired bool) error {
	switch {
	case err == nil || errors.Is(err, ipam.ErrRefused):
		return err
	case errors.Is(err, errUnmanaged), unallocated(err) && desired:
		return fmt.Errorf("%w: CNS at %s: %w", ipam.ErrRefused, b.cns.url, err)
	case unallocated(err):
		return fmt.Errorf("the pool of CNS at %s is %w (%w); %w", b.cns.url, ipam.ErrExhausted, err, ipam.ErrTryAgain)
	case retryable(err, desired):
		return fmt.Errorf("CNS at %s: %w; %w", b.cns.url, err, ipam.ErrTryAgain)
	default:
		return fmt.Errorf("CNS at %s: %w", b.cns.url, err)
	}
}
