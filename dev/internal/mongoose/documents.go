package mongoose

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

var (
	givenNames  = []string{"Ada", "Bo", "Chloé", "Dmitri", "Eun-ji", "Femi", "Grete", "Hiro", "Inês", "Jo", "Zoë"}
	familyNames = []string{"Example", "O'Sample", "Müster", "van Test", "Démo"}
	words       = strings.Fields("tea bread river garden winter market café train island recipe walk night letter harbour salt 100% \"new\" it's back\\slash 茶 🍵")
	slugWords   = strings.Fields("tea bread river garden winter market train island recipe walk")
	tagNames    = []string{"travel", "Travel", " travel", "food", "FOOD", "how-to", "café", "Café", "street food", "news", "opinion", "2020", "茶", ""}
	locales     = []string{"en", "fr", "de", "es", "pt-BR", "ja", "it", "nl", "pl", "zh-Hans", "sv", "tr"}
)

func (g *generator) sentence(length int) string {
	parts := make([]string, 1+g.IntN(length))
	for i := range parts {
		parts[i] = g.word(words)
	}
	return strings.Join(parts, " ")
}

func (g *generator) passwordHash() string {
	return fmt.Sprintf("$2a$10$%016x%016x", g.Uint64(), g.Uint64())
}

func address(index int) string { return fmt.Sprintf("reader%d@example.com", index) }

// retyped returns an address as its owner typed it on another day.
func (g *generator) retyped(email string) string {
	return g.word([]string{strings.ToUpper(email), "R" + email[1:], "R" + email[1:] + " ", strings.Replace(email, "example", "Example", 1)})
}

func (g *generator) user(index int) bson.D {
	var email any = address(index)
	switch {
	case index%50 == 21: // signed up through a social network
		email = g.oneOf(absent{}, nil, "")
	case index%11 == 10: // signed up again
		email = g.retyped(address(g.IntN(index)))
	case g.percent(10):
		email = g.retyped(address(index))
	}
	following := bson.A{}
	for range g.IntN(5) {
		following = append(following, g.reference(g.users))
	}
	if len(following) > 0 && g.percent(15) {
		following = append(following, g.oneOf(following[0], nil))
	}
	given, family := g.word(givenNames), g.word(familyNames)
	settings := fields("theme", g.oneOf("dark", "light"), "digest", when(g.percent(50), fields("weekly", g.percent(50), "sentAt", g.later(30))),
		"pinnedPost", when(g.percent(20), g.existing(g.posts)), "pageSize", when(g.percent(30), int32(20)))
	return fields(
		"email", email,
		"firstName", when(g.year < 2, given), "lastName", when(g.year < 2 && g.percent(80), family),
		"name", when(g.year >= 2 && g.percent(95), given+" "+family),
		"passwordHash", when(g.percent(90), g.passwordHash()),
		"role", g.oneOf(absent{}, absent{}, nil, "reader", "reader", "user", "author", "Author", "editor"),
		"verified", g.oneOf(true, true, true, false, absent{}, "true", int32(1), int32(0)),
		"profile", g.oneOf(absent{}, nil, fields("bio", g.sentence(12), "twitter", when(g.percent(30), "@reader"+strconv.Itoa(index))), bson.D{}),
		"settings", when(g.year >= 1 && g.percent(70), settings),
		"invitedBy", g.oneOf(absent{}, absent{}, nil, g.reference(g.users)),
		"following", when(g.year >= 1, following),
		"lastLoginAt", when(g.percent(85), g.spelled(g.later(400))),
		"createdAt", when(g.year >= 1, g.now),
		"__v", int32(g.IntN(4)),
	)
}

// admin is an account of the back office, which had a model of its own. Some of the staff are readers too.
func (g *generator) admin(index int) bson.D {
	email := fmt.Sprintf("staff%d@example.com", index)
	if index%3 == 1 {
		email = g.retyped(address(g.IntN(g.users.size)))
	}
	return fields("email", email, "displayName", g.word(givenNames), "passwordHash", g.passwordHash(),
		"superuser", when(g.percent(60), g.percent(60)), "lastLoginAt", when(g.percent(80), g.later(900)), "__v", int32(0))
}

func (g *generator) category(index int) bson.D {
	return fields("name", g.sentence(2)+" "+strconv.Itoa(index), "parent", g.oneOf(nil, g.reference(g.categories), g.reference(g.categories)), "__v", int32(0))
}

// file writes a file's chunks too. Some uploads lost one.
func (g *generator) file(index int) bson.D {
	const chunkSize = 1024
	broken := index%20 == 3
	data := make([]byte, g.oneOf(0, chunkSize, g.IntN(chunkSize), g.IntN(4*chunkSize), g.IntN(4*chunkSize)).(int))
	if broken {
		data = make([]byte, 3*chunkSize)
	}
	for i := range data {
		data[i] = byte(g.Uint32())
	}
	for n := 0; n*chunkSize < len(data); n++ {
		if !broken || n != 1 {
			g.add("fs.chunks", fields("_id", g.subdocumentID(g.now), "files_id", g.files.id(index), "n", int32(n),
				"data", data[n*chunkSize:min(len(data), (n+1)*chunkSize)]))
		}
	}
	return fields("length", g.oneOf(int32(len(data)), int64(len(data))), "chunkSize", int32(chunkSize), "uploadDate", g.later(1),
		"filename", g.word(words)+".jpg", "contentType", when(g.year < 3 && g.percent(90), "image/jpeg"),
		"metadata", when(g.year >= 3, fields("contentType", "image/png", "width", int32(g.IntN(2000)))))
}

func (g *generator) post(index int) bson.D {
	slug := fmt.Sprintf("%s-%s-%d", g.word(slugWords), g.word(slugWords), index)
	if g.percent(4) {
		slug = "untitled-" + strconv.Itoa(g.IntN(1+g.posts.size/100))
	}
	author := g.reference(g.users)
	switch {
	case g.percent(12):
		author = g.dbRef(g.admins)
	case g.year < 2:
		author = g.dbRef(g.users)
	case g.percent(4):
		author = g.oneOf(nil, "undefined", "")
	}
	title, body := g.translations()
	views := g.IntN(50000)
	return fields(
		"slug", slug, "title", title, "body", body, "author", author,
		"published", when(g.year < 2, g.percent(80)),
		"status", when(g.year >= 2, g.oneOf("published", "published", "Published", "draft", "archived", absent{})),
		"category", g.oneOf(absent{}, nil, g.reference(g.categories), g.reference(g.categories), g.reference(g.categories)),
		"cover", when(g.percent(40), g.reference(g.files)),
		"tags", g.tags(),
		"views", g.oneOf(int32(views), int32(views), int32(views), float64(views), int64(views), strconv.Itoa(views), absent{}),
		"comments", when(g.percent(90), g.comments(0, g.now)),
		"publishedAt", g.oneOf(absent{}, g.oneOf(nil, "", "Invalid Date"), g.spelled(g.later(9)), g.spelled(g.later(9)), g.spelled(g.later(9)), g.spelled(g.later(9))),
		"seo", when(g.year == 3, fields("description", g.sentence(9), "noindex", g.percent(10))),
		"deleted", when(g.percent(10), g.percent(50)),
		"createdAt", when(g.year >= 1, g.now), "updatedAt", when(g.year >= 1, g.later(200)),
		"__v", int32(g.IntN(9)),
	)
}

// translations returns a title and a body. They were English text until the second year, and then maps by locale.
func (g *generator) translations() (title, body any) {
	if g.year == 0 {
		return g.sentence(5), g.sentence(40)
	}
	titles, bodies := bson.D{}, bson.D{}
	for i, locale := range locales {
		if g.percent(95 / (1 + i*2)) {
			titles = append(titles, bson.E{Key: locale, Value: g.oneOf(g.sentence(5), g.sentence(5), g.sentence(5), g.sentence(5), g.oneOf("", nil))})
			bodies = append(bodies, fields(locale, when(g.percent(90), g.sentence(40)))...)
		}
	}
	return titles, bodies
}

// tags returns an array, or in the first year the text of a form's field.
func (g *generator) tags() any {
	tags := make([]string, g.IntN(5))
	for i := range tags {
		if tags[i] = g.word(tagNames); g.percent(20) {
			tags[i] = "topic " + strconv.Itoa(g.IntN(g.posts.size/4))
		}
	}
	if g.year == 0 {
		return strings.Join(tags, ", ")
	}
	return when(g.percent(95), tags)
}

// comments returns a tree. Those of the first year have no id.
func (g *generator) comments(depth int, after time.Time) bson.A {
	comments := bson.A{}
	for range g.IntN(max(2, 4-depth)) {
		made := after.Add(time.Duration(g.IntN(1e8)) * time.Millisecond)
		guest := g.percent(20)
		body := g.sentence(15)
		if g.percent(2) {
			body += "\x00\r\n"
		}
		comments = append(comments, fields(
			"_id", when(g.year > 0, g.subdocumentID(made)),
			"author", when(!guest, g.reference(g.users)), "guestName", when(guest, g.word(givenNames)),
			"body", body, "createdAt", g.spelled(made),
			"replies", when(g.percent(75), g.comments(depth+1, made)),
		))
	}
	return comments
}

// like now and then repeats the one before it, as a double click did.
func (g *generator) like(int) bson.D {
	user, post := g.reference(g.users), g.reference(g.posts)
	if earlier := g.waiting[g.likes.name]; len(earlier) > 0 && g.percent(6) {
		last := earlier[len(earlier)-1].(bson.D)
		user, post = last[1].Value, last[2].Value
	}
	return fields("user", user, "post", post, "__v", int32(0))
}

// payment was written by a billing service in another language, which used DBRefs.
func (g *generator) payment(int) bson.D {
	cents := 100 + g.IntN(9900)
	text := fmt.Sprintf("%d.%02d", cents/100, cents%100)
	decimal, _ := bson.ParseDecimal128(text)
	// Adding doubles leaves amounts such as 19.990000000000002.
	summed := float64(cents-99)/100 + 0.99
	return fields("user", g.dbRef(g.users), "amount", g.oneOf(float64(cents)/100, summed, text, decimal, int32(cents/100)),
		"currency", g.oneOf(absent{}, "EUR", "eur", "USD"), "paidAt", g.spelled(g.later(1)), "_class", "billing.Payment")
}

// session is not worth moving.
func (g *generator) session(int) bson.D {
	return fields("expires", g.later(14), "session", fmt.Sprintf(`{"passport":{"user":%q}}`, g.existing(g.users).Hex()))
}
