package profile

import (
	"fmt"
	"strings"
	"testing"
)

// lateSecret has a secret only once so many names have come that they count as data.
func lateSecret(i int) string {
	if i < 580 {
		return fmt.Sprintf(`{"option%d":"x"}`, i)
	}
	return `{"password":"s3cr3t"}`
}

func TestSecretsAreWithheldWhereverTheyAre(t *testing.T) {
	for name, document := range map[string]func(i int) string{
		"after an acronym":  func(int) string { return `{"CSRFToken":"s3cr3t","OTPCode":"s3cr3t"}` },
		"run together":      func(int) string { return `{"accesstoken":"s3cr3t","privatekey":"s3cr3t","pin2":"s3cr3t"}` },
		"among many names":  func(i int) string { return fmt.Sprintf(`{"settings":{"smtpPassword":"s3cr3t","option%d":"x"}}`, i) },
		"after many names":  func(i int) string { return `{"settings":` + lateSecret(i) + `}` },
		"among some names":  func(i int) string { return fmt.Sprintf(`{"settings":{"smtpPassword":"s3cr3t","option%d":"x"}}`, i%30) },
		"a rare field":      lateSecret,
		"as a field's name": func(i int) string { return fmt.Sprintf(`{"apiKeys":{"live_s3cr3t_0a1b2c3d%d":true}}`, i%3) },
	} {
		for _, partitions := range []int{0, 3} {
			p := (&documents{collections: map[string][]string{"c": repeat(600, document)}, partitions: partitions}).take(t, Request{})
			want(t, name+": the secret is quoted", strings.Contains(asJSON(p), "s3cr3t"), false)
		}
	}
	plain := takeOf(t, map[string][]string{"c": repeat(600, func(i int) string { return fmt.Sprintf(`{"shipping":"post","settings":{"option%d":"on"}}`, i) })})
	want(t, "other values are quoted", strings.Contains(asJSON(plain), `"post"`) && strings.Contains(asJSON(plain), `"on"`), true)
}

func TestWhichNamesSuggestASecret(t *testing.T) {
	for name, secret := range map[string]bool{
		"passwordHash": true, "api_key": true, "APIKey": true, "sessionid": true, "PIN": true, "user-ssn": true,
		"shipping": false, "passenger": false, "hashtags": false, "keyword": false, "": false,
	} {
		want(t, name, namesASecret(name), secret)
	}
}
