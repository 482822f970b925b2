package mongoose

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// oracle is the migration as one would write it by hand, in memory and with none of ferry's code.
type oracle struct {
	*Outcome
	collections map[string][]document
	// rows finds the row that a reference leads to: by table, and then by the hex of a document's _id.
	rows map[string]map[string]Ref
	// seen has the keys of the rows that are written once however often they come.
	seen map[string]bool
}

// Expect works out, from the documents that a database has now, what the example's flows should make of them.
func Expect(ctx context.Context, db *mongo.Database) (*Outcome, error) {
	o := &oracle{
		Outcome:     &Outcome{Rows: map[string][]Row{}, IDs: map[Ref]int64{}, lastID: map[string]int64{}},
		collections: map[string][]document{}, seen: map[string]bool{},
		rows: map[string]map[string]Ref{"User": {}, "Category": {}, "File": {}, "Post": {}},
	}
	for _, name := range []string{"users", "admins", "categories", "fs.files", "fs.chunks", "posts", "likes", "payments"} {
		cursor, err := db.Collection(name).Find(ctx, bson.D{}, options.Find().SetSort(bson.M{"_id": 1}))
		var all []bson.D
		if err == nil {
			err = cursor.All(ctx, &all)
		}
		if err != nil {
			return nil, fmt.Errorf("reading `%s`: %w", name, err)
		}
		for _, d := range all {
			o.collections[name] = append(o.collections[name], document(d))
		}
	}
	for _, step := range []func(){o.users, o.follows, o.categories, o.files, o.posts, o.likes, o.payments} {
		step()
	}
	return o.Outcome, nil
}

func (o *oracle) add(table string, row Row) { o.Rows[table] = append(o.Rows[table], row) }

// addOnce adds a row unless one with its key is there.
func (o *oracle) addOnce(from origin, table string, row Row, key ...Ref) {
	if name := fmt.Sprint(table, key); o.seen[name] {
		o.adjust("merged", from, table)
	} else {
		o.seen[name] = true
		o.add(table, row)
	}
}

// optional follows a reference that becomes null if it dangles.
func (o *oracle) optional(from origin, table, to string, reference any) any {
	if ref, found := o.rows[to][referenced(reference)]; found {
		return ref
	}
	if reference != nil {
		o.adjust("nulled", from, table)
	}
	return nil
}

// account is a document of `users` or `admins` that has an email.
type account struct {
	origin
	document
	lastLogin time.Time
}

func (a account) isStaff() bool { return a.flow == "admins" }

func (a account) beats(b account) bool {
	if a.isStaff() != b.isStaff() {
		return a.isStaff()
	}
	return a.lastLogin.After(b.lastLogin)
}

func (o *oracle) users() {
	winners := map[Ref]account{}
	for _, flow := range []string{"users", "admins"} {
		for _, d := range o.collections[flow] {
			next := account{origin{flow, d.id()}, d, moment(d.get("lastLoginAt"))}
			email := strings.ToLower(strings.TrimSpace(d.text("email")))
			if email == "" {
				o.reject(next.origin)
				continue
			}
			ref := o.number("User", email)
			o.rows["User"][d.id().Hex()] = ref
			best, taken := winners[ref]
			if !taken || next.beats(best) {
				winners[ref], next = next, best
			}
			if taken {
				o.adjust("merged", next.origin, "User")
			}
		}
	}
	for ref, a := range winners {
		row := Row{
			"id": ref, "email": ref.Key, "passwordHash": a.get("passwordHash"), "bio": a.inner("profile").get("bio"),
			"settings": plainJSON(bson.D(a.inner("settings"))), "invitedById": o.optional(a.origin, "User", "User", a.get("invitedBy")),
			"lastLoginAt": timestamp(a.lastLogin), "createdAt": a.timeOrMade("createdAt"),
		}
		row["name"], row["role"], row["verified"] = a.standing()
		o.add("User", row)
	}
}

func (a account) standing() (name any, role string, verified bool) {
	if a.isStaff() {
		if a.get("superuser") == true {
			return a.get("displayName"), "ADMIN", true
		}
		return a.get("displayName"), "EDITOR", true
	}
	if name = a.get("name"); name == nil && a.get("firstName") != nil {
		name = strings.TrimSpace(a.text("firstName") + " " + a.text("lastName"))
	}
	if role = strings.ToUpper(a.text("role")); role == "" || role == "USER" {
		role = "READER"
	}
	return name, role, slices.Contains([]any{true, "true", int32(1)}, a.get("verified"))
}

func (o *oracle) follows() {
	for _, d := range o.collections["users"] {
		from := origin{"users", d.id()}
		follower, written := o.rows["User"][d.id().Hex()]
		for _, reference := range d.array("following") {
			switch followed, found := o.rows["User"][referenced(reference)]; {
			case !written, reference == nil:
			case found:
				o.addOnce(from, "Follow", Row{"followerId": follower, "followingId": followed}, follower, followed)
			default:
				o.adjust("skipped", from, "Follow")
			}
		}
	}
}

func (o *oracle) categories() {
	for _, d := range o.collections["categories"] {
		o.rows["Category"][d.id().Hex()] = o.number("Category", d.id().Hex())
	}
	for _, d := range o.collections["categories"] {
		parent := o.optional(origin{"categories", d.id()}, "Category", "Category", d.get("parent"))
		o.add("Category", Row{"id": Ref{"Category", d.id().Hex()}, "name": d.get("name"), "parentId": parent})
	}
}

func (o *oracle) files() {
	chunks := map[any][]document{}
	for _, chunk := range o.collections["fs.chunks"] {
		chunks[chunk.get("files_id")] = append(chunks[chunk.get("files_id")], chunk)
	}
	for _, d := range o.collections["fs.files"] {
		ref := o.number("File", d.id().Hex())
		slices.SortFunc(chunks[d.id()], func(a, b document) int { return cmp.Compare(number(a.get("n")), number(b.get("n"))) })
		var data []byte
		for _, chunk := range chunks[d.id()] {
			data = append(data, chunk.get("data").(bson.Binary).Data...)
		}
		if len(data) != int(number(d.get("length"))) {
			o.reject(origin{"files", d.id()})
			continue
		}
		o.rows["File"][d.id().Hex()] = ref
		o.add("File", Row{
			"id": ref, "filename": d.get("filename"), "data": `\x` + hex.EncodeToString(data), "createdAt": timestamp(moment(d.get("uploadDate"))),
			"contentType": cmp.Or(d.text("contentType"), d.inner("metadata").text("contentType"), "application/octet-stream"),
		})
	}
}

func (o *oracle) posts() {
	taken := map[string]bool{}
	for _, d := range o.collections["posts"] {
		slug := d.text("slug")
		if taken[slug] {
			slug += "-" + d.id().Hex()
		}
		if taken[d.text("slug")] = true; d.get("deleted") == true {
			continue
		}
		from, post := origin{"posts", d.id()}, o.number("Post", d.id().Hex())
		o.rows["Post"][d.id().Hex()] = post
		status := "DRAFT"
		if d.get("published") == true {
			status = "PUBLISHED"
		}
		o.add("Post", Row{
			"id": post, "slug": slug, "status": cmp.Or(strings.ToUpper(d.text("status")), status), "views": int(number(d.get("views"))),
			"authorId":    o.optional(from, "Post", "User", d.get("author")),
			"categoryId":  o.optional(from, "Post", "Category", d.get("category")),
			"coverId":     o.optional(from, "Post", "File", d.get("cover")),
			"publishedAt": timestamp(moment(d.get("publishedAt"))), "createdAt": d.timeOrMade("createdAt"), "updatedAt": d.timeOrMade("updatedAt"),
		})
		o.translations(post, d)
		o.tags(from, post, d)
		o.comments(from, post, nil, post.Key, d.array("comments"))
	}
}

func (o *oracle) translations(post Ref, d document) {
	byLocale := func(field string) document {
		if english, ok := d.get(field).(string); ok {
			return document{{Key: "en", Value: english}}
		}
		return d.inner(field)
	}
	for _, title := range byLocale("title") {
		if title.Value != nil && title.Value != "" {
			o.add("PostTranslation", Row{
				"id": o.number("PostTranslation", post.Key+" "+title.Key), "postId": post,
				"locale": title.Key, "title": title.Value, "body": byLocale("body").get(title.Key),
			})
		}
	}
}

func (o *oracle) tags(from origin, post Ref, d document) {
	names := strings.Split(d.text("tags"), ",")
	for _, name := range d.array("tags") {
		names = append(names, name.(string))
	}
	for _, name := range names {
		if name = strings.ToLower(strings.TrimSpace(name)); name != "" {
			tag := o.number("Tag", name)
			o.addOnce(from, "Tag", Row{"id": tag, "name": name}, tag)
			o.addOnce(from, "_PostToTag", Row{"A": post, "B": tag}, post, tag)
		}
	}
}

// comments adds a tree. A comment with no _id is keyed by its place, which the flows spell in another way.
func (o *oracle) comments(from origin, post Ref, parent any, place string, comments bson.A) {
	for i, element := range comments {
		d, place := document(element.(bson.D)), fmt.Sprint(place, "/", i)
		ref := o.number("Comment", cmp.Or(referenced(d.get("_id")), place))
		o.add("Comment", Row{
			"id": ref, "postId": post, "parentId": parent, "authorId": o.optional(from, "Comment", "User", d.get("author")),
			"guestName": d.get("guestName"), "body": strings.ReplaceAll(d.text("body"), "\x00", ""), "createdAt": timestamp(moment(d.get("createdAt"))),
		})
		o.comments(from, post, ref, place, d.array("replies"))
	}
}

func (o *oracle) likes() {
	for _, d := range o.collections["likes"] {
		from := origin{"likes", d.id()}
		user, hasUser := o.rows["User"][referenced(d.get("user"))]
		post, hasPost := o.rows["Post"][referenced(d.get("post"))]
		if hasUser && hasPost {
			o.addOnce(from, "Like", Row{"userId": user, "postId": post, "createdAt": timestamp(d.id().Timestamp())}, user, post)
		} else {
			o.adjust("skipped", from, "Like")
		}
	}
}

func (o *oracle) payments() {
	for _, d := range o.collections["payments"] {
		ref := o.number("Payment", d.id().Hex())
		user, found := o.rows["User"][referenced(d.get("user"))]
		if !found {
			o.reject(origin{"payments", d.id()})
			continue
		}
		o.add("Payment", Row{
			"id": ref, "userId": user, "amount": json.Number(fmt.Sprintf("%.2f", number(d.get("amount")))),
			"currency": cmp.Or(strings.ToUpper(d.text("currency")), "EUR"), "paidAt": timestamp(moment(d.get("paidAt"))),
		})
	}
}
