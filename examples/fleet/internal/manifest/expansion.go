package manifest

import "go.yaml.in/yaml/v3"

const (
	maxDepth = 64
	// maxExpansion is how much aliases may add, counting nodeCost for each value besides its text.
	maxExpansion = 16 << 20
	nodeCost     = 64
)

// checkExpansion refuses aliases that multiply the file or contain themselves,
// and nesting deeper than any manifest needs.
func checkExpansion(root *yaml.Node) error {
	x := expansion{anchored: map[*yaml.Node]extent{}}
	_, err := x.measure(root)
	return err
}

// extent is how large and how deep a node is once its aliases are expanded.
type extent struct{ size, depth int }

// expansion measures a document without expanding it.
type expansion struct {
	// anchored holds the extent of each anchored node that has been measured.
	anchored map[*yaml.Node]extent
	// added is the size that the aliases seen so far add to the file.
	added int
}

func (x *expansion) measure(n *yaml.Node) (extent, error) {
	if n.Kind == yaml.AliasNode {
		return x.measureAlias(n)
	}

	total := extent{size: nodeCost + len(n.Value)}
	for _, child := range n.Content {
		part, err := x.measure(child)
		if err != nil {
			return extent{}, err
		}
		total.size += part.size
		total.depth = max(total.depth, part.depth+1)
	}
	if total.depth > maxDepth {
		return extent{}, errorAt(n.Line, "values are nested more than %d deep", maxDepth)
	}

	if n.Anchor != "" {
		x.anchored[n] = total
	}
	return total, nil
}

func (x *expansion) measureAlias(n *yaml.Node) (extent, error) {
	// An anchor comes before its aliases, so it has been measured unless we are still inside it.
	target, ok := x.anchored[n.Alias]
	if !ok {
		return extent{}, errorAt(n.Line, "the alias *%s is inside its own anchor, or its anchor is in another document", n.Value)
	}
	x.added += target.size
	if x.added > maxExpansion {
		return extent{}, errorAt(n.Line, "runaway aliases: with *%s the file expands to more than %d MiB", n.Value, maxExpansion>>20)
	}
	return target, nil
}
