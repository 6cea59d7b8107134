package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"nodeagent/internal/problem"
)

// ANSI colours.
const (
	red    = "31"
	green  = "32"
	yellow = "33"
)

// A page is a command's result as text.
type page struct {
	strings.Builder
	coloured bool
}

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *page) paint(colour, text string) string {
	if !p.coloured {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

func (p *page) table(rows [][]string) {
	columns := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // a strings.Builder cannot fail
}

func (in *invocation) print(result any, text func(*page)) error {
	if in.output == "json" {
		return printJSON(result)
	}
	p := &page{coloured: isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	text(p)
	_, err := os.Stdout.WriteString(p.String())
	return err
}

func printJSON(result any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// confirm shows a plan and, unless yes is set, asks.
func (in *invocation) confirm(ctx context.Context, yes bool, showPlan func(*page)) error {
	if in.output == "json" { // standard output is for the one result
		var p page
		showPlan(&p)
		fmt.Fprint(os.Stderr, p.String())
	} else if err := in.print(nil, showPlan); err != nil {
		return err
	}
	if yes {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return problem.Invalid("there is no terminal to ask on, and nothing was changed").WithRemedy("pass --yes to carry out this plan")
	}
	fmt.Fprint(os.Stderr, "\nType yes to carry out this plan: ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of input means no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
	case text := <-answer:
		if text == "yes" || text == "y" {
			return nil
		}
	}
	return errors.New("cancelled, and nothing was changed")
}
