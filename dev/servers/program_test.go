package servers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeScript(t *testing.T, path, body string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body), 0o755))
}

// isolate leaves a new directory as the whole PATH, with the tools that the scripts here need.
func isolate(t *testing.T) (bin string, program Program) {
	t.Helper()
	bin = t.TempDir()
	for _, name := range []string{"mkdir", "chmod", "sleep"} {
		path, err := exec.LookPath(name)
		check(t, err)
		check(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	t.Setenv("PATH", bin)
	t.Setenv("FERRY_SERVERS_DIR", t.TempDir())
	return bin, Program{
		Name: "toyd", Oldest: 6, Newest: 8, VersionVariable: "TOY_VERSION", Conda: "toy", CondaVersion: "8.0", Help: "Install toy.",
	}
}

// toyInstaller logs its arguments beside itself, and refuses a prefix that exists, as conda does.
const toyInstaller = `set -e
echo "$@" >>"$0.log"
mkdir "$5" "$5/bin"
sleep 0.1
printf '#!/bin/sh\necho 8.0.1\n' >"$5/bin/toyd"
chmod +x "$5/bin/toyd"
`

func TestFindPicksAVersionInRangeOrTheOneDemanded(t *testing.T) {
	bin, program := isolate(t)
	places := t.TempDir()
	program.Places = []string{filepath.Join(places, "*")}
	writeScript(t, filepath.Join(bin, "toyd"), "echo db version v5.0.1")
	for _, version := range []string{"6.0.3", "8.0.2", "8.3.1", "9.0.0"} {
		writeScript(t, filepath.Join(places, version, "toyd"), "echo db version v"+version)
	}
	for demanded, want := range map[string]string{"": "8.3.1", "6": "6.0.3", "8.0": "8.0.2", "9": "9.0.0"} {
		t.Setenv("TOY_VERSION", demanded)
		path, err := program.Find(t.Context())
		if err != nil || filepath.Base(filepath.Dir(path)) != want {
			t.Errorf("demanding %q: got %s, %v; want %s", demanded, path, err, want)
		}
	}
}

func TestFindSaysWhatToInstall(t *testing.T) {
	_, program := isolate(t)
	for demanded, want := range map[string]string{"": "none of micromamba, mamba and conda", "../x": "no version number"} {
		t.Setenv("TOY_VERSION", demanded)
		if _, err := program.Find(t.Context()); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), program.Help) {
			t.Errorf("demanding %q: got %v", demanded, err)
		}
	}
}

func TestInstallHappensOnceAndRecoversFromAnInterruption(t *testing.T) {
	bin, program := isolate(t)
	installer := filepath.Join(bin, "mamba")
	writeScript(t, installer, toyInstaller+"exit 1")
	if path, err := program.Find(t.Context()); err == nil {
		t.Fatalf("a failed installation gave %s", path)
	}

	writeScript(t, installer, toyInstaller)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if _, err := program.Find(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	log, err := os.ReadFile(installer + ".log")
	check(t, err)
	if strings.Count(string(log), "--override-channels -c conda-forge toy=8.0\n") != 2 {
		t.Errorf("want the failed installation and one more, got:\n%s", log)
	}
}
