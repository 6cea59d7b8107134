//go:build terraform

package terraform

import (
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"

	"github.com/aws/smithy-go/encoding/cbor"
)

// forwardCBOR translates for CloudWatch, to which the provider speaks CBOR and moto only JSON.
func forwardCBOR(w http.ResponseWriter, r *http.Request, body []byte, forward http.Handler) error {
	request, err := cbor.Decode(body)
	if err != nil {
		return err
	}
	text, err := json.Marshal(fromCBOR(request))
	if err != nil {
		return err
	}
	asJSON, reply := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(string(text))), httptest.NewRecorder()
	asJSON.Header.Set("Authorization", r.Header.Get("Authorization"))
	asJSON.Header.Set("Content-Type", "application/x-amz-json-1.0")
	asJSON.Header.Set("X-Amz-Target", "GraniteServiceVersion20100801."+path.Base(r.URL.Path))
	forward.ServeHTTP(reply, asJSON)
	var value any
	if err := json.Unmarshal(reply.Body.Bytes(), &value); err != nil {
		return err
	}
	w.Header().Set("Smithy-Protocol", "rpc-v2-cbor")
	w.WriteHeader(reply.Code)
	_, err = w.Write(cbor.Encode(toCBOR(value)))
	return err
}

func fromCBOR(value cbor.Value) any {
	switch v := value.(type) {
	case cbor.Map:
		fields := map[string]any{}
		for key, field := range v {
			fields[key] = fromCBOR(field)
		}
		return fields
	case cbor.List:
		items := []any{}
		for _, item := range v {
			items = append(items, fromCBOR(item))
		}
		return items
	}
	return value
}

func toCBOR(value any) cbor.Value {
	switch v := value.(type) {
	case map[string]any:
		fields := cbor.Map{}
		for key, field := range v {
			if number, ok := field.(float64); ok && key == "Threshold" {
				fields[key] = cbor.Float64(number)
			} else if field != nil && !strings.HasSuffix(key, "Timestamp") { // which the provider does not read
				fields[key] = toCBOR(field)
			}
		}
		return fields
	case []any:
		var items cbor.List
		for _, item := range v {
			items = append(items, toCBOR(item))
		}
		return items
	case float64:
		return cbor.Uint(math.Round(v))
	case bool:
		return cbor.Bool(v)
	case string:
		return cbor.String(v)
	}
	return &cbor.Nil{}
}
