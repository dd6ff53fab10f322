package conflist

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
)

// writtenValue shows a value of the wrong type as the user wrote it. The
// decoder gives only the offset at which a scalar ends.
func writtenValue(data []byte, wrong *json.UnmarshalTypeError) string {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if _, composite := token.(json.Delim); err != nil || composite && decoder.InputOffset() >= wrong.Offset {
			return "a JSON " + wrong.Value
		}
		if decoder.InputOffset() >= wrong.Offset {
			if text, ok := token.(string); ok {
				return fmt.Sprintf("the string %.*q", maxQuoted, text)
			}
			return fmt.Sprintf("%.*s", maxQuoted, fmt.Sprint(token))
		}
	}
}

// jsonName says in JSON's words what a Go type takes.
func jsonName(goType reflect.Type) string {
	switch goType.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "an object"
	default:
		return "a whole number in range"
	}
}
