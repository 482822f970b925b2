package servers

import "syscall"

func (account) attributes() *syscall.SysProcAttr { return nil }
