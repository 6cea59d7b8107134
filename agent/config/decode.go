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

	"nodeagent/internal/problem"
)

// A decoder walks YAML's node tree rather than unmarshalling it, which keeps every scalar as typed
// (00 stays 00) and gives every error its line and key.
type decoder struct {
	*report
	source []byte
	// budget bounds what aliases can expand to.
	budget int
}

// A reader stores the value of one key.
type reader func(key string, node *yaml.Node)

type keys map[string]reader

const quoteAdvice = `YAML reads an unquoted {...} as a map, so quote a value that holds a placeholder, as in "{node_id}"`

var (
	unquotedPlaceholder = regexp.MustCompile(`(?m)^[^"'#\n]*\{(node_id|node_ip|tag:[^}]*)\}`)
	// This is the one error of the YAML parser that quotes the file.
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	// In these sections, a key that does not look like one may be a piece of a secret.
	secretSection = regexp.MustCompile(`^(files|hooks|health|backup)`)
	plainKey      = regexp.MustCompile(`^[\w.-]+$`)
)

// decode returns an error only for text that is not one YAML document. The rest go to the report.
func decode(text []byte, r *report) error {
	var top *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := documents.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && top == nil:
			r.warn("", problem.New("the config is empty, so nodeagent has nothing to do").WithRemedy("check the template that wrote it, or write {} if you mean that"))
			return nil
		case errors.Is(err, io.EOF):
			d := decoder{r, text, 4 * maxSize}
			d.schema()("", top)
			if d.budget < 0 {
				return problem.Invalid("%s: aliases make the config too large", r.config.path).WithRemedy("use fewer")
			}
			return nil
		case err != nil:
			return syntaxError(r.config.path, text, err)
		case isNull(document.Content[0]):
			continue
		case top != nil:
			return problem.Invalid("%s, line %d: a second YAML document begins", r.config.path, document.Line).WithRemedy("join the two")
		}
		top = document.Content[0]
	}
}

func syntaxError(path string, text []byte, err error) error {
	if anchor := unknownAnchor.FindStringSubmatch(err.Error()); anchor != nil {
		if before, _, found := bytes.Cut(text, []byte("*"+anchor[1])); found {
			path += fmt.Sprintf(", line %d", 1+bytes.Count(before, []byte("\n")))
		}
		return problem.Invalid("%s: YAML reads a value that starts with * as an alias, and there is no such anchor", path).WithRemedy("quote the value")
	}
	if unquotedPlaceholder.Match(text) {
		return problem.Invalid("%s: %w", path, err).WithRemedy("%s", quoteAdvice)
	}
	return problem.Invalid("%s: %w", path, err).WithRemedy("check the quotes there, and the spaces (no tabs or non-breaking ones)")
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

var kindNames = map[yaml.Kind]string{yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "a map"}

// expect follows an alias, and returns nil unless it leads to this kind of node.
func (d *decoder) expect(kind yaml.Kind, key string, node *yaml.Node) *yaml.Node {
	node = followAlias(node)
	d.budget -= 1 + len(node.Value) + len(node.Content)
	switch {
	case d.budget < 0:
	case node.Kind == kind:
		return node
	case kind == yaml.ScalarNode && node.Style == yaml.FlowStyle && node.Kind == yaml.MappingNode:
		d.fail(key, errors.New(quoteAdvice))
	case kind == yaml.ScalarNode && node.Style == yaml.FlowStyle:
		d.fail(key, problem.New("expected a single value, but found a list").WithRemedy("quote a value that starts with ["))
	default:
		d.fail(key, fmt.Errorf("expected %s, but found %s", kindNames[kind], kindNames[node.Kind]))
	}
	return nil
}

func (d *decoder) scalar(parse func(string) error) reader {
	return func(key string, node *yaml.Node) {
		if node = d.expect(yaml.ScalarNode, key, node); node == nil {
			return
		}
		if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
			d.warn(key, errDroppedTag)
		}
		if err := parse(node.Value); err != nil {
			d.fail(key, err)
		}
	}
}

var errDroppedTag = problem.New("YAML drops a first word that starts with !").WithRemedy("quote the value")

// startsWithBang looks at the text, since the node keeps no trace of a lone !.
func (d *decoder) startsWithBang(node *yaml.Node) bool {
	node = followAlias(node)
	lines := strings.Split(string(d.source), "\n")
	if node.Line > len(lines) || node.Style&^yaml.TaggedStyle != 0 || node.Style != 0 && node.Tag == "!!str" {
		return false
	}
	line := []rune(strings.TrimPrefix(lines[node.Line-1], "\uFEFF"))
	return node.Column <= len(line) && line[node.Column-1] == '!'
}

func (d *decoder) list(item reader) reader {
	return func(key string, node *yaml.Node) {
		if node = d.expect(yaml.SequenceNode, key, node); node == nil {
			return
		}
		for i, child := range node.Content {
			itemKey := fmt.Sprintf("%s[%d]", key, i)
			d.config.lines[itemKey] = child.Line
			item(itemKey, child)
		}
	}
}

// pairs visits a map's entries, then those that it merges in with <<.
func (d *decoder) pairs(key string, node *yaml.Node, visit func(name, key string, value *yaml.Node)) {
	visited, merged := map[string]bool{}, map[*yaml.Node]bool{}
	for queue := []*yaml.Node{node}; len(queue) > 0; queue = queue[1:] {
		if len(merged) > 0 && followAlias(queue[0]) == followAlias(node) {
			d.fail(key, problem.New("it merges itself in with <<").WithRemedy("remove that merge"))
		}
		entries := d.expect(yaml.MappingNode, key, queue[0])
		if entries == nil || merged[entries] {
			continue
		}
		merged[entries] = true
		own := map[string]bool{}
		for pair := range slices.Chunk(entries.Content, 2) {
			name, value := pair[0].Value, pair[1]
			d.budget -= len(name) / 16
			childKey := keyOf(key, entries, pair)
			switch {
			case pair[0].ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
				d.budget -= len(value.Content)
				queue = append(queue, value.Content...)
			case pair[0].ShortTag() == "!!merge":
				queue = append(queue, value)
			case pair[0].Kind != yaml.ScalarNode:
				d.fail(key, fmt.Errorf("the key on line %d is not plain text", pair[0].Line))
			case own[name]:
				d.config.lines[childKey] = pair[0].Line
				d.fail(childKey, problem.New("this key is given twice").WithRemedy("remove one"))
			case !visited[name]:
				d.config.lines[childKey], visited[name] = pair[0].Line, true
				visit(name, childKey, value)
			}
			own[name] = true
		}
	}
}

// keyOf names an entry for messages. Inside {...}, an unquoted comma makes the rest of a value into a key.
func keyOf(parent string, entries *yaml.Node, pair []*yaml.Node) string {
	name := pair[0].Value
	bare := entries.Style == yaml.FlowStyle && isNull(pair[1]) && pair[1].Value == ""
	if secretSection.MatchString(parent) && (bare || !plainKey.MatchString(name)) {
		name = fmt.Sprintf("(the key at %d:%d)", pair[0].Line, pair[0].Column)
	}
	return strings.TrimPrefix(parent+"."+name, ".")
}

func (d *decoder) section(known keys) reader {
	return func(key string, node *yaml.Node) {
		d.pairs(key, node, func(name, key string, value *yaml.Node) {
			switch {
			case known[name] == nil:
				d.fail(key, problem.New("unknown key").WithRemedy("the keys here are %s", strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
			case !isNull(value):
				known[name](key, value)
			}
		})
	}
}

// textMap shows each entry to inspect first.
func (d *decoder) textMap(into *map[string]string, inspect func(name, key string, value *yaml.Node)) reader {
	return func(key string, node *yaml.Node) {
		*into = map[string]string{}
		d.pairs(key, node, func(name, key string, value *yaml.Node) {
			inspect(name, key, value)
			d.scalar(func(s string) error {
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
