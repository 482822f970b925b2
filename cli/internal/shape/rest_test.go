package shape_test

import "testing"

// A computed name picks one part, as a constant index does, so the other parts must stay in `$rest`.
func TestAComputedNameTakesNothingFromRest(t *testing.T) {
	newJob(t, "from: db.posts\nto: {t: {columns: {id: _id, text: \"body[lang]::text\", rest: $rest}}}",
		collection("posts", `{"_id":1,"lang":"en","body":{"en":"hi","fr":"salut"}}`)).check(`t: 1 "hi" {"body":{"en":"hi","fr":"salut"}}`)
}
