TF ?= tofu

.PHONY: plan apply roll simulate

plan:
	$(TF) init
	$(TF) plan

apply:
	$(TF) init
	$(TF) apply

roll:
	nodeagent roll --cluster etcd --rollback $(ROLLFLAGS)

simulate:
	$(MAKE) -C ../../.. demo-cluster
