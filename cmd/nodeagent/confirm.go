package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"nodeagent/internal/problem"
)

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
