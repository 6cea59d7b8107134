TF ?= tofu

.PHONY: plan apply roll simulate

plan:
	$(TF) init
	$(TF) plan

apply:
	$(TF) init
	$(TF) apply

roll:
	nodeagent roll $(ROLLFLAGS) $$($(TF) output -raw group_names)

simulate:
	$(MAKE) -C ../../.. test-cluster
