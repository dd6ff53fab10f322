package conflist

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A written is a JSON value that knows where it stands in its file. The methods
// that look inside one take nil for a value that is absent.
type written struct {
	parent *written
	// key is its name in an object, and index its place in a list.
	key   string
	index int
	// offset is that of the key, if it has one.
	offset   int
	raw      []byte
	children []*written
	// mistyped leaves the value out of appendJSON.
	mistyped bool
}

func parseWritten(data []byte) (*written, error) {
	// Unmarshal places a syntax error better than the tokeniser does, and bounds the depth.
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	root := &written{offset: nextOffset(decoder, data)}
	return root, root.read(decoder, data)
}

// nextOffset is where the decoder's next token starts.
func nextOffset(decoder *json.Decoder, data []byte) int {
	return len(data) - len(bytes.TrimLeft(data[decoder.InputOffset():], " \t\r\n,:"))
}

func (w *written) read(decoder *json.Decoder, data []byte) error {
	start := nextOffset(decoder, data)
	opening, err := decoder.Token()
	if _, composite := opening.(json.Delim); composite {
		for err == nil && decoder.More() {
			child := &written{parent: w, index: len(w.children), offset: nextOffset(decoder, data)}
			if opening == json.Delim('{') {
				key, _ := decoder.Token() // The syntax has been checked.
				child.key, _ = key.(string)
			}
			w.children, err = append(w.children, child), child.read(decoder, data)
		}
		if err == nil {
			_, err = decoder.Token()
		}
	}
	w.raw = data[start:max(start, int(decoder.InputOffset()))]
	return err
}

func (w *written) isObject() bool { return w != nil && bytes.HasPrefix(w.raw, []byte("{")) }
func (w *written) isList() bool   { return w != nil && bytes.HasPrefix(w.raw, []byte("[")) }

// member finds a key as a decoder does: in any letter case, and the last of several.
func (w *written) member(key string) *written {
	if w.isObject() {
		for _, child := range slices.Backward(w.children) {
			if strings.EqualFold(child.key, key) {
				return child
			}
		}
	}
	return nil
}

func (w *written) items() []*written {
	if !w.isList() {
		return nil
	}
	return slices.Clip(w.children)
}

// text is empty for anything but a string.
func (w *written) text() (text string) {
	if w != nil {
		_ = json.Unmarshal(w.raw, &text)
	}
	return text
}

// path spells the value's place as an Error's Key does.
func (w *written) path() string {
	switch {
	case w.parent == nil:
		return ""
	case w.parent.isList():
		return fmt.Sprintf("%s[%d]", w.parent.path(), w.index)
	default:
		return joinKey(w.parent.path(), fmt.Sprintf("%.*s", maxQuoted, w.key))
	}
}

func joinKey(path, key string) string {
	if path == "" || key == "" || key[0] == '[' {
		return path + key
	}
	return path + "." + key
}

// find follows a path as far as the text has it, and returns the rest.
func (w *written) find(path string) (_ *written, rest string) {
	if path == "" {
		return w, ""
	}
	end := strings.IndexAny(path[1:]+".", ".[") + 1
	next := w.member(path[:end])
	if i, err := strconv.Atoi(strings.Trim(path[:end], "[]")); err == nil && i < len(w.items()) {
		next = w.children[i]
	}
	if next == nil {
		return w, path
	}
	return next.find(strings.TrimPrefix(path[end:], "."))
}

func (w *written) appendJSON(out []byte) []byte {
	if w.mistyped {
		return append(out, "null"...)
	}
	if !w.isObject() && !w.isList() {
		return append(out, w.raw...)
	}
	out = append(out, w.raw[0])
	for i, child := range w.children {
		if i > 0 {
			out = append(out, ',')
		}
		if w.isObject() {
			key, _ := json.Marshal(child.key) // A string always can be.
			out = append(append(out, key...), ':')
		}
		out = child.appendJSON(out)
	}
	return append(out, w.raw[len(w.raw)-1])
}
