package session

import "testing"

func TestOnlyRelativeTLSFilesMove(t *testing.T) {
	for address, want := range map[string]string{
		"postgres://u@h/d": "postgres://u@h/d",
		"postgres://u:sslkey=x@h/d?sslcert=a%20b.pem&sslkey=/k&x=sslkey": "postgres://u:sslkey=x@h/d?sslcert=%2Fit%27s%2Fa%20b.pem&sslkey=%2Fk&x=sslkey",
		"postgres://h?sslrootcert=system":                                "postgres://h?sslrootcert=system",
		`password='a\' sslkey=b' sslcert = 'c d' sslkey=e\ f host=h`:     `password='a\' sslkey=b' sslcert='/it\'s/c d' sslkey='/it\'s/e f' host=h`,
	} {
		if got := FilesIn("/it's", address); got != want {
			t.Errorf("%s became %s, want %s", address, got, want)
		}
		if _, err := Parse(WithoutFiles(address), ""); err != nil {
			t.Errorf("%s without its files: %v", address, err)
		}
	}
}
