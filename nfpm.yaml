# The deb and the rpm. packaging/build-packages sets the variables.
name: nodeagent
arch: ${GOARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: admin
priority: optional
maintainer: nodeagent maintainers <maintainers@nodeagent.example>
description: |-
  turns a fresh EC2 instance into a stateful cluster node
  nodeagent finds the node's identity, attaches and mounts its EBS volumes,
  runs its hooks, and completes the Auto Scaling launch hook once the node is
  healthy. Its units do nothing until /etc/nodeagent/config.yaml exists.

contents:
  - src: dist/nodeagent-linux-${GOARCH}
    dst: /usr/bin/nodeagent
    expand: true
    file_info: {mode: 0755}
  - src: packaging/systemd/*.service
    dst: /usr/lib/systemd/system/
    file_info: {mode: 0644}
  - {dst: /etc/nodeagent, type: dir, file_info: {mode: 0755}}
  # Not in /etc, where a config starts the units, nor in /usr/share/doc, which minimal images drop.
  - {dst: /usr/share/nodeagent, type: dir, file_info: {mode: 0755}}
  - src: packaging/config.example.yaml
    dst: /usr/share/nodeagent/
    file_info: {mode: 0644}
  - src: packaging/userdata/require-volumes.conf
    dst: /usr/share/nodeagent/
    file_info: {mode: 0644}
  - {src: bin/share/man/*.gz, dst: /usr/share/man/man1/, file_info: {mode: 0644}}
  - {src: bin/share/bash, dst: /usr/share/bash-completion/completions/nodeagent, file_info: {mode: 0644}}
  - {src: bin/share/fish, dst: /usr/share/fish/vendor_completions.d/nodeagent.fish, file_info: {mode: 0644}}
  - {src: bin/share/zsh, dst: /usr/share/zsh/vendor-completions/_nodeagent, packager: deb, file_info: {mode: 0644}}
  - {src: bin/share/zsh, dst: /usr/share/zsh/site-functions/_nodeagent, packager: rpm, file_info: {mode: 0644}}
  - src: packaging/package/needrestart.conf
    dst: /etc/needrestart/conf.d/nodeagent.conf
    type: config|noreplace
    packager: deb
    file_info: {mode: 0644}
  - {src: packaging/prometheus/alerts.yml, dst: /usr/share/nodeagent/, file_info: {mode: 0644}}
  - src: packaging/package/lintian-overrides
    dst: /usr/share/lintian/overrides/nodeagent
    packager: deb
    file_info: {mode: 0644}

scripts:
  postinstall: packaging/package/postinstall
  preremove: packaging/package/preremove

# For an instance store of several disks.
recommends: [mdadm]

overrides:
  deb:
    # bash, coreutils and util-linux are essential, and so go unnamed.
    depends: [e2fsprogs, mount, xfsprogs]
  rpm:
    depends: [bash, coreutils, e2fsprogs, util-linux, xfsprogs]

rpm:
  # The default, this computer's name, would make two builds differ.
  buildhost: localhost
