package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A decoder walks YAML's node tree rather than unmarshalling it, which keeps every scalar as typed
// (00 stays 00) and gives every error its line and key.
type decoder struct {
	config *Config
	// budget bounds what aliases can expand to.
	budget int
}

// A reader stores the value of one key.
type reader func(key string, node *yaml.Node) error

type keys map[string]reader

const quoteAdvice = `YAML reads an unquoted {...} as a map, so quote a value that holds a placeholder, as in "{node_id}"`

var unquotedPlaceholder = regexp.MustCompile(`(?m)^[^"'#\n]*\{(node_id|node_ip|tag:[^}]*)\}`)

func (c *Config) decode(text []byte) error {
	d, documents := decoder{c, 4 * maxSize}, yaml.NewDecoder(bytes.NewReader(text))
	for read := false; ; {
		var document yaml.Node
		err := documents.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && unquotedPlaceholder.Match(text):
			return fmt.Errorf("%w: %s: %w; %s", ErrInvalid, c.path, err, quoteAdvice)
		case err != nil:
			return fmt.Errorf("%w: %s: %w; check the quotes there, and the spaces (no tabs or non-breaking ones)", ErrInvalid, c.path, err)
		case isNull(document.Content[0]):
			continue
		case read:
			return fmt.Errorf("%w: %s, line %d: a second YAML document begins; join the two", ErrInvalid, c.path, document.Line)
		}
		if err := d.schema()("", document.Content[0]); err != nil {
			return err
		}
		read = true
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

var kindNames = map[yaml.Kind]string{yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "a map"}

// expect follows an alias, and checks what kind of node it leads to.
func (d *decoder) expect(kind yaml.Kind, key string, node *yaml.Node) (*yaml.Node, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if d.budget -= 1 + len(node.Value) + len(node.Content); d.budget < 0 {
		return nil, d.config.errorAt(key, "aliases make the config too large; use fewer")
	}
	switch {
	case node.Kind == kind:
		return node, nil
	case node.Kind == yaml.MappingNode && node.Style == yaml.FlowStyle && kind == yaml.ScalarNode:
		return nil, d.config.errorAt(key, "%s", quoteAdvice)
	}
	return nil, d.config.errorAt(key, "expected %s, but found %s", kindNames[kind], kindNames[node.Kind])
}

func (d *decoder) scalar(parse func(string) error) reader {
	return func(key string, node *yaml.Node) error {
		node, err := d.expect(yaml.ScalarNode, key, node)
		if err != nil {
			return err
		}
		if err := parse(node.Value); err != nil {
			return d.config.errorAt(key, "%v", err)
		}
		return nil
	}
}

func (d *decoder) list(item reader) reader {
	return func(key string, node *yaml.Node) error {
		node, err := d.expect(yaml.SequenceNode, key, node)
		if err != nil {
			return err
		}
		for i, child := range node.Content {
			itemKey := fmt.Sprintf("%s[%d]", key, i)
			d.config.lines[itemKey] = child.Line
			if err := item(itemKey, child); err != nil {
				return err
			}
		}
		return nil
	}
}

// pairs visits a map's entries, then those that it merges in with <<.
func (d *decoder) pairs(key string, node *yaml.Node, visit func(name, key string, value *yaml.Node) error) error {
	visited := map[string]bool{}
	for queue := []*yaml.Node{node}; len(queue) > 0; queue = queue[1:] {
		node, err := d.expect(yaml.MappingNode, key, queue[0])
		if err != nil {
			return err
		}
		own := map[string]bool{}
		for pair := range slices.Chunk(node.Content, 2) {
			name, value := pair[0].Value, pair[1]
			childKey := strings.TrimPrefix(key+"."+name, ".")
			switch {
			case pair[0].ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
				queue = append(queue, value.Content...)
			case pair[0].ShortTag() == "!!merge":
				queue = append(queue, value)
			case pair[0].Kind != yaml.ScalarNode:
				return d.config.errorAt(key, "the key on line %d is not plain text", pair[0].Line)
			case own[name]:
				d.config.lines[childKey] = pair[0].Line
				return d.config.errorAt(childKey, "this key is given twice; remove one")
			case !visited[name]:
				d.config.lines[childKey], visited[name] = pair[0].Line, true
				if err := visit(name, childKey, value); err != nil {
					return err
				}
			}
			own[name] = true
		}
	}
	return nil
}

func (d *decoder) section(known keys) reader {
	return func(key string, node *yaml.Node) error {
		return d.pairs(key, node, func(name, key string, value *yaml.Node) error {
			if known[name] == nil {
				return d.config.errorAt(key, "unknown key; the keys here are %s", strings.Join(slices.Sorted(maps.Keys(known)), ", "))
			}
			if isNull(value) {
				return nil
			}
			return known[name](key, value)
		})
	}
}

func (d *decoder) textMap(into *map[string]string) reader {
	return func(key string, node *yaml.Node) error {
		*into = map[string]string{}
		return d.pairs(key, node, func(name, key string, value *yaml.Node) error {
			return d.scalar(func(s string) error {
				(*into)[name] = s
				return nil
			})(key, value)
		})
	}
}

func (d *decoder) textList(into *[]string) reader {
	return d.list(d.scalar(func(s string) error {
		*into = append(*into, s)
		return nil
	}))
}
